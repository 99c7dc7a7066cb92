// Checks a run's inputs, works out its sizes, and moves tensors to and from the pieces that a plan stores.
/** @import { Job, Manifest, Piece, Plan, Size, TensorInfo, Transfer } from "./internal.js" */

/** @type {Record<string, any>} */
const ARRAYS = {
  bfloat16: Float32Array, float16: Float32Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
/** @type {Record<string, (a: number, b: number) => number>} */
const OPERATORS = {
  "+": (a, b) => a + b,
  "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / (b || 1)),
  "%": (a, b) => (b ? a - b * Math.floor(a / b) : 0),
  min: (a, b) => Math.min(a, b),
  max: (a, b) => Math.max(a, b),
};

export const count = (/** @type {number[]} */ shape) => shape.reduce((a, b) => a * b, 1);
const isBuffer = (/** @type {unknown} */ data) => "GPUBuffer" in globalThis && data instanceof GPUBuffer;
export const refuse = (/** @type {string} */ message) => new Error(`gpuconv: ${message}`);

/** @param {Size} x @param {Map<string, number>} sizes @returns {number} */
export function evaluate(x, sizes) {
  if (typeof x !== "object") return typeof x === "string" ? (sizes.get(x) ?? 0) : x;
  const [operator, ...parts] = x;
  return parts.map((part) => evaluate(part, sizes)).reduce(OPERATORS[operator]);
}

/**
 * Take a copy of the inputs now, since the caller may change them while the run waits its turn.
 * @param {Manifest} manifest
 * @param {Record<string, any>} inputs
 * @param {Record<string, GPUBuffer>} into
 * @param {((picture: any, most: number) => {data: Uint32Array, shape: number[]}) | undefined} pixels
 */
export function planRun(manifest, inputs, into, pixels) {
  for (const [given, known] of /** @type {const} */ ([[inputs, manifest.inputs], [into, manifest.outputs]])) {
    const unknown = Object.keys(given ?? {}).find((name) => !known.some((tensor) => tensor.name === name));
    if (unknown) throw refuse(`"${unknown}" is not one of ${known.map((tensor) => `"${tensor.name}"`).join(", ")}`);
  }
  /** @type {Map<string, number>} */
  const sizes = new Map();
  const sources = manifest.inputs.map((info) => {
    let input = inputs?.[info.name];
    if (manifest.state.some((state) => state.input === info.name)) return null;
    if (!input) throw refuse(`input "${info.name}" is missing`);
    if (info.image && pixels && !input.shape) input = pixels(input, symbolOf(manifest, info.shape[0]).max);
    matchShape(manifest, info, input.shape, sizes);
    return { shape: [...input.shape], data: stored(info, input.data, count(input.shape)) };
  });

  const size = (/** @type {Size} */ x) => evaluate(x, sizes);

  /** @param {Plan} plan */
  const prepare = (plan, withInputs = true) => {
    const broken = plan.guards.find((guard) => size(guard.zero));
    if (broken) throw refuse(`the model cannot run at these sizes: ${broken.message}`);

    /** @param {Piece[]} pieces @param {{shape: number[], data: any}} tensor @returns {Transfer[]} */
    const transfers = (pieces, { shape, data }) =>
      pieces.flatMap((piece) => {
        const box = piece.shape.map(size);
        const buffer = isBuffer(data) ? data : undefined;
        if (buffer && plan.target !== "webgpu") throw refuse(`a GPUBuffer needs webgpu, and this is ${plan.target}`);
        return count(box) ? { view: piece.view, count: count(box), buffer, runs: runsOf(shape, piece.start, box) } : [];
      });

    const writes = sources.flatMap((source, i) =>
      (source && withInputs ? transfers(plan.io.inputs[i], source) : []).map((write) => {
        if (write.buffer || !source) return write;
        if (write.count === source.data.length) return { ...write, words: source.data };
        const words = new Uint32Array(write.count);
        for (const [from, to, length] of write.runs) words.set(source.data.subarray(from, from + length), to);
        return { ...write, words };
      }),
    );
    const results = manifest.outputs.map((info, i) => {
      const shape = info.shape.map(size);
      const data = Object.hasOwn(into, info.name) ? deviceBuffer(info, into[info.name], count(shape), "COPY_DST") : null;
      return { info, shape, data, reads: transfers(plan.io.outputs[i], { shape, data }) };
    });
    /** @type {Transfer[]} */
    const status = plan.io.status === null ? [] : [{ view: plan.io.status, count: 1, runs: [] }];
    /** @type {Job} */
    const job = {
      sizes: new Uint32Array((manifest.symbols.length + 3) & ~3),
      grids: plan.steps.map((step) => step.grid.map(size)),
      steps: [...plan.steps.keys()],
      writes,
      reads: [...results.flatMap((result) => result.reads), ...status],
    };
    job.sizes.set(manifest.symbols.map((symbol) => size(symbol.name)));

    const finish = () => {
      const fault = status[0]?.words?.[0];
      if (fault) throw refuse(plan.messages[2 ** 32 - 1 - fault]);
      return Object.fromEntries(results.map((r) => [r.info.name, { data: r.data ?? joined(r.info, r.shape, r.reads), shape: r.shape }]));
    };
    return { job, finish };
  };
  return { sizes, size, prepare };
}

/** @param {Manifest} manifest @param {Size} name */
export function symbolOf(manifest, name) {
  return manifest.symbols.filter((symbol) => symbol.name === name)[0];
}

/** @param {Manifest} manifest @param {TensorInfo} info @param {number[]} shape @param {Map<string, number>} sizes */
export function matchShape(manifest, info, shape, sizes) {
  const wrong = (why = "") => refuse(`input "${info.name}" has shape [${shape}], but the model takes [${info.shape}]${why}`);
  if (shape?.length !== info.shape.length) throw wrong();
  info.shape.forEach((dim, axis) => {
    const n = shape[axis];
    if (typeof dim !== "string") {
      if (dim !== n) throw wrong();
      return;
    }
    const { min, max, step } = symbolOf(manifest, dim);
    if (!Number.isInteger(n) || n < min || n > max || (n - min) % step) throw wrong(` with ${dim} in ${min}..${max}:${step}`);
    if ((sizes.get(dim) ?? n) !== n) throw wrong(`, and ${dim} is ${sizes.get(dim)} elsewhere`);
    sizes.set(dim, n);
  });
}

/**
 * An input as the words that the device holds, or its GPUBuffer.
 * @param {TensorInfo} info @param {any} data @param {number} length @returns {any}
 */
export function stored(info, data, length) {
  if (isBuffer(data)) return deviceBuffer(info, data, length, "COPY_SRC");
  const [Given, Stored] = [ARRAYS[info.dtype], ARRAYS[info.storage]];
  const kind = data?.[Symbol.toStringTag]?.replace("Clamped", "");
  if (kind !== Given.name && (kind !== Stored.name || Given.BYTES_PER_ELEMENT < 4)) {
    throw refuse(`the data of input "${info.name}" must be a ${Given.name}`);
  }
  if (data.length !== length) throw refuse(`input "${info.name}" has ${data.length} elements, and its shape has ${length}`);
  const words = kind.startsWith("Big") ? Stored.from(data, Number) : new Stored(data);
  const lost = kind.startsWith("Big") ? data.find((/** @type {bigint} */ x, /** @type {number} */ i) => x !== BigInt(words[i])) : 0;
  if (lost) throw refuse(`input "${info.name}" holds ${lost}, which does not fit 32 bits`);
  return new Uint32Array(words.buffer);
}

/** @param {TensorInfo} info @param {GPUBuffer} buffer @param {number} length @param {"COPY_SRC" | "COPY_DST"} use */
function deviceBuffer(info, buffer, length, use) {
  if (isBuffer(buffer) && buffer.size >= 4 * length && buffer.usage & GPUBufferUsage[use]) return buffer;
  throw refuse(`"${info.name}" needs a GPUBuffer with ${use} that holds ${length} of ${info.storage}`);
}

/** @param {TensorInfo} info @param {number[]} shape @param {Transfer[]} reads */
function joined(info, shape, reads) {
  const words = (reads.length === 1 && reads[0].words) || new Uint32Array(count(shape));
  for (const read of reads.length > 1 ? reads : []) {
    for (const [to, from, length] of read.runs) words.set(read.words?.subarray(from, from + length) ?? [], to);
  }
  const [data, Wanted] = [new ARRAYS[info.storage](words.buffer, words.byteOffset, count(shape)), ARRAYS[info.dtype]];
  return data instanceof Wanted ? data : info.dtype.endsWith("int64") ? Wanted.from(data, BigInt) : new Wanted(data);
}

/** A box of a tensor, as runs of [offset in the whole, offset in the box, length]. @param {number[]} shape @param {number[]} start @param {number[]} box */
export function runsOf(shape, start, box) {
  const last = box.findLastIndex((n, axis) => n !== shape[axis]);
  let offsets = [0];
  for (let axis = 0; axis <= last; axis++) {
    const steps = Array.from({ length: axis < last ? box[axis] : 1 }, (_, i) => start[axis] + i);
    offsets = offsets.flatMap((offset) => steps.map((i) => offset * shape[axis] + i));
  }
  const length = count(box) / offsets.length;
  return offsets.map((offset, i) => [offset * count(shape.slice(last + 1)), i * length, length]);
}
