// Keeps a GPU's submissions short, and waits for them promptly without spinning for long.

const SECONDS = 0.1; // of one submission. A watchdog ends it after about two
const SLOW = 5e10; // the operations a second of a device that has not been timed: a cheap phone
const SHORT = 50; // ms
const SPIN = 3; // ms either side of the moment at which a result is due

export const sleep = (/** @type {number} */ ms) => new Promise((wake) => setTimeout(wake, ms));

/**
 * Browsers notice finished work only on a slow timer, unless the page speaks to the device, as `nudge` does.
 * @param {() => Promise<unknown>} nudge @param {number} losses Each lost device makes submissions shorter.
 */
export function pacer(nudge, losses) {
  let [rate, ended] = [SLOW, 0];
  /** @type {{cost: number, since: number}[]} */
  const waits = [];
  let watching = false;
  /** The milliseconds that such work took last time, by the logarithm of its cost. @type {number[]} */
  const took = [];
  const kind = (/** @type {number} */ cost) => (8 * Math.log2(cost + 1)) | 0;

  async function watch() {
    watching = true;
    while (waits.length && !globalThis.document?.hidden) {
      const passed = performance.now() - Math.max(waits[0].since, ended);
      const left = (took[kind(waits[0].cost)] ?? 0) - passed;
      // The estimate may be far too high, so even a long sleep is only a share of the time so far.
      if (passed > SPIN && Math.abs(left) > SPIN) await sleep(Math.max(left > 0 ? Math.min(left - SPIN, passed) : passed / 16, 1));
      if (waits.length) await nudge();
    }
    watching = false;
  }

  return {
    /** The most that a submission may cost. */
    budget: () => (SECONDS * rate) / 8 ** losses,
    isIdle: () => !waits.length,
    /** A byte takes about as long as this many operations. @param {{flops: any, bytes: any}} step @param {(x: any) => number} size */
    cost: (/** @type {any} */ step, /** @type {(x: any) => number} */ size) => size(step.flops) + 16 * size(step.bytes),
    /**
     * @template T
     * @param {Promise<T>} done @param {number} cost Of what was submitted.
     */
    async wait(done, cost) {
      const wait = { cost, since: performance.now() };
      waits.push(wait);
      if (!watching) watch().catch(() => (watching = false));
      try {
        return await done;
      } finally {
        waits.splice(waits.indexOf(wait), 1);
        const now = performance.now();
        const ms = (took[kind(cost)] = Math.max(now - Math.max(wait.since, ended), 0.1));
        // A short wait is mostly latency, and so shows only how fast the device is at least.
        if (cost) rate = Math.max((1000 * cost) / ms, ms < SHORT ? rate : 0);
        ended = now;
      }
    },
  };
}
