// Times the parts of a run, by the wall clock. It is loaded only when a page asks for that.
/** @import { Job, Program, Travel } from "./internal.js" */

/**
 * A way of making the run, one part at a time.
 * @param {Program} program @param {(times: {steps: number[], upload: number, download: number}) => void} report
 * @returns {Travel}
 */
export function timed(program, report) {
  const times = { steps: program.plan.steps.map(() => 0), upload: 0, download: 0 };
  report(times);
  return async (job) => {
    const measure = async (/** @type {Partial<Job>} */ part) => {
      const start = performance.now();
      await (await program.run({ ...job, start: 0, stop: 0, writes: [], reads: [], ...part }))[0];
      return performance.now() - start;
    };
    times.upload += await measure({ writes: job.writes });
    const idle = Math.min(await measure({}), await measure({}));
    for (let start = job.start; start < job.stop; start++) {
      times.steps[start] += Math.max((await measure({ start, stop: start + 1 })) - idle, 0);
    }
    times.download += await measure({ reads: job.reads });
    return [Promise.resolve()];
  };
}
