// Fetches a bundle's files, checks them against their hashes, and caches them.
/** @import { Bytes, Manifest, Plan } from "./internal.js" */
/** @import { Options } from "./gpuconv.js" */

const VERSION = 1;

/** A fault of the bundle, which no other target would mend. */
export class FileError extends Error {}

/** @param {string | URL} url @param {Options} options */
export async function openFolder(url, { signal, onProgress, cache = true }) {
  const node = /** @type {any} */ (globalThis).process;
  const here = globalThis.document?.baseURI ?? globalThis.location?.href ?? `file://${encodeURI(node.cwd())}/`;
  const base = new URL(`${url}`.replace(/(manifest\.json|\/)?$/, (end) => (end.length > 1 ? "" : "/")), here);

  /** @param {string} name @param {RequestCache} [mode] */
  async function request(name, mode) {
    const address = new URL(name, base);
    try {
      if (address.protocol === "file:" && node) {
        return new Response(await node.getBuiltinModule("fs/promises").readFile(address));
      }
      const response = await fetch(address, { signal, cache: mode });
      if (response.ok) return response;
      throw new Error(`HTTP ${response.status}`);
    } catch (error) {
      if (signal?.aborted) throw error;
      throw new FileError(`gpuconv: cannot fetch ${address}: ${/** @type {Error} */ (error).message}`);
    }
  }
  const damaged = (/** @type {string} */ name) => new FileError(`gpuconv: ${new URL(name, base)} is damaged`);

  const { sha256, ...rest } = (await (await request("manifest.json", "no-cache")).json().catch(() => null)) ?? {};
  const manifest = /** @type {Manifest} */ (rest);
  if (manifest.format !== "gpuconv") throw new FileError(`gpuconv: ${base} holds no bundle's manifest.json`);
  if (manifest.version > VERSION) {
    throw new FileError(`gpuconv: the bundle has version ${manifest.version}; use the gpuconv.js that came with it`);
  }
  if (sha256 !== (await digest(new TextEncoder().encode(JSON.stringify(rest))))) throw damaged("manifest.json");
  const store = cache ? await globalThis.caches?.open("gpuconv").catch(() => undefined) : undefined;

  /** @param {number} number @param {(bytes: number) => void} arrived @returns {Promise<Bytes>} */
  async function blob(number, arrived) {
    const { file, bytes, sha256: hash } = manifest.blobs[number];
    const key = `/gpuconv/${hash}`;
    const kept = await (await store?.match(key).catch(() => undefined))?.arrayBuffer().catch(() => undefined);
    if (kept && hash === (await digest(new Uint8Array(kept)))) {
      arrived(bytes);
      return new Uint8Array(kept);
    }
    const response = await request(file);
    // Counting chunks costs a tenth of a large download's time, so it is done only for someone who listens.
    const counter = new TransformStream({ transform: (chunk, out) => (arrived(chunk.length), out.enqueue(chunk)) });
    const whole = (onProgress ? new Response(response.body?.pipeThrough(counter)) : response).arrayBuffer();
    const data = new Uint8Array(await whole.catch(() => new ArrayBuffer(0)));
    signal?.throwIfAborted();
    if (hash !== (await digest(data))) throw damaged(file);
    // Later, so that the first result does not wait for the disk. A full cache is no fault.
    if (store) setTimeout(() => store.put(key, new Response(data)).catch(() => {}), 500);
    return data;
  }

  /** @param {Plan} plan @param {number} code */
  function download(plan, code) {
    let loaded = 0;
    let total = 0;
    const start = (/** @type {number} */ number, widen = false) => {
      total += manifest.blobs[number].bytes;
      const result = blob(number, (bytes) => onProgress?.({ loaded: (loaded += bytes), total }));
      const ready = widen ? result.then(widened) : result;
      ready.catch(() => {}); // whoever awaits it first reports the fault
      return ready;
    };
    return { code: start(code), weights: plan.pools.map((p) => (p.blob === null ? null : start(p.blob, p.widen))) };
  }
  return { manifest, download };
}

/** Plain-HTTP pages have no `crypto.subtle`. @param {Bytes} data */
async function digest(data) {
  const subtle = globalThis.crypto?.subtle;
  const hash = subtle ? await subtle.digest("SHA-256", data) : (await import("./gpuconv-sha256.js")).sha256(data);
  return Array.from(new Uint8Array(hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Finite float16 as float32: move the bits into place, then mend the exponent's bias. @param {Bytes} bytes */
function widened(bytes) {
  const halves = new Uint16Array(bytes.buffer);
  const bits = new Uint32Array(halves.length);
  const floats = new Float32Array(bits.buffer);
  for (let i = 0; i < halves.length; i++) {
    bits[i] = ((halves[i] & 0x8000) << 16) | ((halves[i] & 0x7fff) << 13);
    floats[i] *= 2 ** 112;
  }
  return new Uint8Array(bits.buffer);
}
