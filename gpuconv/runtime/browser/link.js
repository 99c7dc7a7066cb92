// Makes the calls that link.py sends. The same file, as a worker, shows that the page is there even while it computes.

/** @param {string} name @param {Record<string, string>} headers @param {BodyInit} body */
const post = (name, headers, body = "") => fetch(name, { method: "POST", headers, body });

if (!globalThis.document) {
  onmessage = async ({ data: headers }) => {
    for (let misses = 0; misses < 30; ) {
      const response = await post("alive", headers).catch(() => null);
      if (response && !response.ok) return;
      misses = response ? 0 : misses + 1;
      if (misses) await new Promise((wake) => setTimeout(wake, 1000));
    }
  };
} else {
  const status = /** @type {HTMLOutputElement} */ (document.querySelector("output"));
  const visitor = { Visitor: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const pulse = new Worker(import.meta.url, { type: "module" });
  pulse.postMessage(visitor);
  const stayAwake = () => navigator.wakeLock?.request().catch(() => null);
  const awake = stayAwake();
  document.addEventListener("visibilitychange", stayAwake);
  status.value = "Working. Keep this page open and in front.";

  /** @type {Response | null} */
  let response = await post("next", visitor).catch(() => null);
  while (response?.ok) {
    /** @type {Record<string, string>} */
    const headers = { ...visitor };
    /** @type {BodyInit} */
    let body = "";
    if (response.status === 200) {
      const call = await response.json();
      headers.Call = `${call.number}`;
      try {
        const result = await (await import(`./${call.module}`))[call.name](...call.arguments);
        body = result instanceof Blob ? result : JSON.stringify(result ?? null);
      } catch (error) {
        [headers.Threw, body] = ["1", `${/** @type {Error} */ (error)?.message ?? error}`.slice(0, 2000)];
      }
    }
    response = await post("next", headers, body).catch(() => null);
  }
  pulse.terminate();
  status.value = response?.status === 409 ? "Another page has this address. Run the command again for a new one." : "The command has ended. You can close this page.";
  document.removeEventListener("visibilitychange", stayAwake);
  (await awake)?.release();
  if (location.hash === "#own") close(); // which ends a browser whose command was killed
}
export {};
