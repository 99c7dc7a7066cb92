// Keeps a GPU's submissions short, and waits for them promptly without spinning for long.

const SECONDS = 0.1; // of one submission. A watchdog ends it after about two
const SLOW = 5e10; // the operations a second of a device that has not been timed: a cheap phone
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

  async function watch() {
    watching = true;
    while (waits.length && !globalThis.document?.hidden) {
      const passed = performance.now() - Math.max(waits[0].since, ended);
      const left = (1000 * waits[0].cost) / rate - passed;
      // The estimate may be far too high, so even a long sleep is only a share of the time so far.
      if (passed > SPIN && Math.abs(left) > SPIN) await sleep(Math.max(left > 0 ? Math.min(left - SPIN, passed) : passed / 16, 1));
      if (waits.length) await nudge();
    }
    watching = false;
  }

  return {
    /** The most that a submission may cost. */
    budget: () => (SECONDS * rate) / 8 ** losses,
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
        if (cost) rate = (1000 * cost) / Math.max(now - Math.max(wait.since, ended), 0.1);
        ended = now;
      }
    },
  };
}
