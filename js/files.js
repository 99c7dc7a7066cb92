// Fetches a bundle's files, checks them against their hashes, and caches them.
/** @import { Bytes, Manifest } from "./internal.js" */
/** @import { Options } from "./gpuconv.js" */

const VERSION = 2;
const LANES = 4; // downloads at once, which bounds the memory that they take

/** A fault of the bundle or of the options, which no other target would mend. */
export class FileError extends Error {}

/** @param {string | URL} url @param {Options} options */
export async function openFolder(url, { signal, onProgress, cache = true }) {
  const node = /** @type {any} */ (globalThis).process?.getBuiltinModule;
  const here = globalThis.document?.baseURI ?? globalThis.location?.href;
  // Outside a page, whatever has no scheme is a path. A drive's letter is no scheme.
  const base = here || /^\w\w+:\/\//.test(`${url}`) ? new URL(url, here) : node("url").pathToFileURL(url);
  base.pathname = base.pathname.replace(/(\/manifest\.json|\/)?$/, "/");
  const store = cache ? await globalThis.caches?.open("gpuconv").catch(() => undefined) : undefined;
  // Any bundle of the site may use a file with the right hash, but only the one that stored it removes it.
  const owner = `?${encodeURIComponent(base.origin + base.pathname)}`;
  const kept = (/** @type {string} */ key, ignoreSearch = false) => store?.match(`/gpuconv/${key}`, { ignoreSearch }).catch(() => undefined);
  const keep = (/** @type {string} */ name, /** @type {Bytes} */ data) => store?.put(`/gpuconv/${name}${owner}`, new Response(data)).catch(() => {}); // a full cache is no fault
  /** What `onProgress` threw. @type {unknown[]} */
  const thrown = [];
  const rethrow = () => {
    signal?.throwIfAborted();
    if (thrown.length) throw thrown[0];
  };

  /**
   * @param {string} name @param {(response: Response) => Response} [passing] @param {RequestCache} [mode]
   * @returns {Promise<Bytes>}
   */
  async function request(name, passing, mode) {
    const address = new URL(name, base);
    try {
      const response = address.protocol === "file:" && node ? new Response(await node("fs/promises").readFile(address)) : await fetch(address, { signal, cache: mode });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      return new Uint8Array(await (passing?.(response) ?? response).arrayBuffer());
    } catch (error) {
      rethrow();
      throw new FileError(`gpuconv: cannot fetch ${address}: ${/** @type {Error} */ (error).message}`, { cause: error });
    }
  }
  const damaged = (/** @type {string} */ name) => new FileError(`gpuconv: ${new URL(name, base)} is damaged`);

  const text = await request("manifest.json", undefined, "no-cache").catch(async (error) => {
    const offline = error.cause instanceof TypeError && (await kept(`manifest${owner}`));
    if (offline) return new Uint8Array(await offline.arrayBuffer());
    throw error;
  });
  const { sha256, ...rest } = (await new Response(text).json().catch(() => null)) ?? {};
  const manifest = /** @type {Manifest} */ (rest);
  if (manifest.format !== "gpuconv") throw new FileError(`gpuconv: ${base} holds no bundle's manifest.json`);
  if (manifest.version > VERSION) {
    throw new FileError(`gpuconv: the bundle has version ${manifest.version}; use the gpuconv.js that came with it`);
  }
  if (sha256 !== (await digest(new TextEncoder().encode(JSON.stringify(rest))))) throw damaged("manifest.json");

  let [loaded, total, lane] = [0, 0, 0];
  const arrived = (/** @type {number} */ bytes) => {
    try {
      onProgress?.({ loaded: (loaded += bytes), total });
    } catch (error) {
      thrown.push(error);
      throw error;
    }
  };

  /** @param {number} number */
  async function read(number) {
    const { file, bytes, sha256: hash } = manifest.blobs[number];
    const sound = async (/** @type {Bytes} */ data) => {
      // git's autocrlf lengthens the line ends of whatever looks like text.
      if (data.length > bytes) data = data.filter((byte, i, all) => byte !== 13 || all[i + 1] !== 10);
      const found = await digest(data);
      rethrow(); // the cache and the disk do not heed the signal
      return found === hash && data;
    };
    const stored = await (await kept(hash, true))?.arrayBuffer().catch(() => undefined);
    const old = stored && (await sound(new Uint8Array(stored)));
    if (old) {
      arrived(bytes);
      return old;
    }
    const fetched = await request(file, (response) => {
      // Counting chunks costs a tenth of a large download's time, so it is done only for someone who listens.
      const transform = (/** @type {Bytes} */ chunk, /** @type {any} */ out) => (arrived(chunk.length), out.enqueue(chunk));
      return onProgress ? new Response(response.body?.pipeThrough(new TransformStream({ transform }))) : response;
    });
    const data = await sound(fetched);
    if (!data) throw damaged(file);
    await keep(hash, data); // or else copies would pile up, and a visitor who leaves soon would have none
    return data;
  }

  /** @type {Promise<unknown>[]} */
  const lanes = [];
  return {
    manifest,
    rethrow,
    /** Code, or a plan. @param {number} number */
    file(number) {
      total += manifest.blobs[number].bytes;
      return read(number);
    },
    /** Hands weights over, and keeps no hold of them. @param {number} number @param {boolean} widen @param {(data: Bytes) => Promise<void>} use */
    weights(number, widen, use) {
      total += manifest.blobs[number].bytes;
      const next = lane++ % LANES;
      const done = (lanes[next] ?? Promise.resolve()).then(() => read(number)).then((data) => use(widen ? widened(data) : data));
      lanes[next] = done.catch(() => {});
      return done;
    },
    /** The signal and the listener are for `load` alone. Files of earlier deployments go now that this one works. */
    async loaded() {
      signal = onProgress = undefined;
      if (!store) return;
      await keep("manifest", text);
      const listed = ["manifest", ...manifest.blobs.map((blob) => blob.sha256)];
      for (const key of await store.keys().catch(() => [])) {
        const { pathname, search } = new URL(key.url);
        if (search === owner && !listed.includes(pathname.slice(9))) store.delete(key).catch(() => {});
      }
    },
  };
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
