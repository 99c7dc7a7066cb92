// Times the parts of a run, by the wall clock. It is loaded only when a page asks for that.
/** @import { Backend, Job, Plan } from "./internal.js" */

/**
 * @param {Plan} plan
 * @param {Backend} backend
 * @param {(plan: Plan, backend: Backend, travel: Backend["run"]) => Promise<unknown>} run
 */
export async function time(plan, backend, run) {
  const times = { steps: plan.steps.map(() => 0), upload: 0, download: 0 };
  await run(plan, backend, async (job) => {
    const measure = async (/** @type {Partial<Job>} */ part) => {
      const start = performance.now();
      await backend.run({ ...job, steps: [], writes: [], reads: [], ...part });
      return performance.now() - start;
    };
    times.upload += await measure({ writes: job.writes });
    const idle = Math.min(await measure({}), await measure({}));
    for (const step of job.steps) times.steps[step] += Math.max((await measure({ steps: [step] })) - idle, 0);
    times.download += await measure({ reads: job.reads });
  });
  return times;
}
