// Checks a run's inputs, works out its sizes, and moves tensors to and from the pieces that a plan stores.
/** @import { Entry, Job, Piece, Plan, Size, Source, TensorInfo, Transfer, Words } from "./internal.js" */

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
  min: Math.min,
  max: Math.max,
};
const SPARES = 16;

export const count = (/** @type {number[]} */ shape) => shape.reduce((a, b) => a * b, 1);
export const isBuffer = (/** @type {unknown} */ data) => "GPUBuffer" in globalThis && data instanceof GPUBuffer;
export const refuse = (/** @type {string} */ message) => new Error(`gpuconv: ${message}`);

/** @param {Size} x @param {Map<string, number>} sizes @returns {number} */
export function evaluate(x, sizes) {
  if (typeof x !== "object") return typeof x === "string" ? (sizes.get(x) ?? 0) : x;
  let total = evaluate(x[1], sizes);
  for (let i = 2; i < x.length; i++) total = OPERATORS[x[0]](total, evaluate(x[i], sizes));
  return total;
}

/**
 * The first of the spares that has room, or else a new one.
 * @template T
 * @param {T[]} spares @param {(spare: T) => boolean} fits @param {() => T} make
 */
export function take(spares, fits, make) {
  const at = spares.findIndex(fits);
  return at < 0 ? make() : spares.splice(at, 1)[0];
}

/**
 * Call `keep` before the caller can change the inputs. A run that has to wait, or whose device is lost, needs them later.
 * @param {Entry} entry @param {Record<string, any>} inputs @param {Record<string, any>} into @param {ArrayBuffer[]} spares
 * @param {(picture: any, info: TensorInfo) => any} [pictures]
 */
export function planRun(entry, inputs, into, spares, pictures) {
  for (const [given, known] of /** @type {const} */ ([[inputs, entry.inputs], [into, entry.outputs]])) {
    const unknown = Object.keys(given ?? {}).find((name) => !known.some((tensor) => tensor.name === name));
    if (unknown) throw refuse(`"${unknown}" is not one of ${known.map((tensor) => `"${tensor.name}"`).join(", ")}`);
  }
  /** @type {ArrayBuffer[]} */
  const borrowed = [];
  const borrow = (/** @type {number} */ bytes) => {
    borrowed.push(take(spares, ({ byteLength }) => byteLength >= bytes && byteLength <= 4 * bytes + 4096, () => new ArrayBuffer(bytes)));
    return borrowed[borrowed.length - 1];
  };
  /** @type {{words: Words}[]} */
  const lent = [];
  /** @type {Map<string, number>} */
  const sizes = new Map();
  /** @type {(Source | null)[]} */
  const sources = entry.inputs.map((info) => {
    let input = inputs?.[info.name];
    if (entry.state.some((state) => state.input === info.name)) return null;
    if (!input) throw refuse(`input "${info.name}" is missing`);
    const isPicture = info.image && pictures && !input.shape;
    if (isPicture) input = pictures(input, info);
    matchShape(entry, info, input.shape, sizes);
    const [shape, length] = [[...input.shape], count(input.shape)];
    if (isPicture) return input;
    if (isBuffer(input.data)) return { shape, buffer: deviceBuffer(info, input.data, length, "COPY_SRC") };
    const source = { shape, words: stored(info, input.data, length, borrow) };
    if (source.words.buffer === input.data.buffer) lent.push(source);
    return source;
  });
  const size = (/** @type {Size} */ x) => evaluate(x, sizes);
  for (const { name, value } of entry.symbols) {
    if (value && size(value) !== (sizes.get(name) ?? size(value))) throw refuse(`the picture makes ${name} ${size(value)}, not ${size(name)}`);
    if (value) sizes.set(name, size(value));
  }

  /** @param {Plan} plan */
  const prepare = (plan, withInputs = true) => {
    const broken = plan.guards.find((guard) => size(guard.zero));
    if (broken) throw refuse(`the model cannot run at these sizes: ${broken.message}`);

    /** @param {Piece[]} pieces @param {Source} of @returns {Transfer[]} */
    const transfers = (pieces, of) =>
      pieces.flatMap(({ view, start, shape: dims }) => {
        const [box, { shape, buffer, onDevice }] = [dims.map(size), of];
        if (buffer && plan.target !== "webgpu") throw refuse(`a GPUBuffer needs webgpu, and this is ${plan.target}`);
        return count(box) ? { view, count: count(box), buffer, onDevice, of, start, box, runs: runsOf(shape, start, box) } : [];
      });

    const writes = sources.flatMap((source, i) =>
      (source && withInputs ? transfers(plan.io.inputs[i], source) : []).map((write) => {
        if (!source?.words) return write;
        if (write.count === source.words.length) return { ...write, words: source.words };
        const words = new Uint32Array(borrow(4 * write.count), 0, write.count);
        for (const [from, to, length] of write.runs) words.set(source.words.subarray(from, from + length), to);
        return { ...write, words };
      }),
    );
    const results = entry.outputs.map((info, i) => {
      const shape = info.shape.map(size);
      const data = Object.hasOwn(into, info.name) ? into[info.name] : undefined;
      const buffer = isBuffer(data) ? deviceBuffer(info, data, count(shape), "COPY_DST") : undefined;
      return { info, shape, data, reads: transfers(plan.io.outputs[i], { info, shape, buffer }) };
    });
    /** @type {Transfer[]} */
    const status = plan.io.status === null ? [] : [{ view: plan.io.status, count: 1, runs: [] }];
    /** @type {Job} */
    const job = {
      sizes: new Uint32Array((entry.symbols.length + 3) & ~3),
      size,
      start: 0,
      stop: plan.steps.length,
      writes,
      reads: [...results.flatMap((result) => result.reads), ...status],
    };
    job.sizes.set(entry.symbols.map((symbol) => size(symbol.name)));

    const finish = () => {
      const fault = status[0]?.words?.[0];
      if (fault) throw refuse(plan.messages[2 ** 32 - 1 - fault]);
      return Object.fromEntries(results.map((r) => [r.info.name, { data: r.data ?? joined(r.info, r.shape, r.reads), shape: r.shape }]));
    };
    return { job, finish };
  };
  function release() {
    if (spares.unshift(...borrowed) > SPARES) spares.length = SPARES;
  }
  function keep() {
    for (const source of lent) {
      const { words } = source;
      (source.words = new Uint32Array(borrow(words.byteLength), 0, words.length)).set(words);
    }
  }
  return { sizes, size, prepare, keep, release };
}

/** @param {Entry} entry @param {Size} name */
export function symbolOf(entry, name) {
  return entry.symbols.filter((symbol) => symbol.name === name)[0];
}

/** @param {Entry} entry @param {TensorInfo} info @param {number[]} shape @param {Map<string, number>} sizes */
export function matchShape(entry, info, shape, sizes) {
  const wrong = (why = "") => refuse(`input "${info.name}" has shape [${shape}], but the model takes [${info.shape}]${why}`);
  if (shape?.length !== info.shape.length) throw wrong();
  info.shape.forEach((dim, axis) => {
    const n = shape[axis];
    if (typeof dim !== "string") {
      if (dim !== n) throw wrong();
      return;
    }
    const { min, max, step } = symbolOf(entry, dim);
    if (!Number.isInteger(n) || n < min || n > max || (n - min) % step) throw wrong(` with ${dim} in ${min}..${max}:${step}`);
    if ((sizes.get(dim) ?? n) !== n) throw wrong(`, and ${dim} is ${sizes.get(dim)} elsewhere`);
    sizes.set(dim, n);
  });
}

/** The nearest float16: adding a number this much larger rounds the other digits away. @param {number} x */
export function toFloat16(x) {
  const large = 1.5 * 2 ** (Math.max(Math.floor(Math.log2(Math.abs(x))), -14) + 42);
  return Math.abs(x) < 65520 ? x && x + large - large : x * Infinity;
}

/**
 * An input as the words that the device holds, in its own memory if it has that form. A value that does not fit is refused.
 * @param {TensorInfo} info @param {any} data @param {number} length @param {(bytes: number) => ArrayBuffer} borrow
 */
export function stored({ name, dtype, storage }, data, length, borrow) {
  const [Given, Stored] = [ARRAYS[dtype], ARRAYS[storage]];
  const kind = data?.[Symbol.toStringTag]?.replace("Clamped", "");
  if (kind !== Given.name && (kind !== Stored.name || Given.BYTES_PER_ELEMENT < 4)) {
    throw refuse(`the data of input "${name}" must be a ${Given.name}`);
  }
  if (data.length !== length) throw refuse(`input "${name}" has ${data.length} elements, and its shape has ${length}`);
  if (kind === Stored.name && dtype !== "float16") return new Uint32Array(data.buffer, data.byteOffset, length);
  const words = new Stored(borrow(4 * length), 0, length);
  if (data.BYTES_PER_ELEMENT > 4 || dtype === "float16" || dtype === "bool") {
    const convert = dtype === "float16" ? toFloat16 : dtype === "bool" ? Math.sign : Number;
    for (let i = 0; i < length; i++) {
      const value = (words[i] = convert(data[i]));
      if (storage === "float32" ? isFinite(data[i]) && !isFinite(words[i]) : words[i] !== value) {
        throw refuse(`input "${name}" holds ${data[i]}, which does not fit ${dtype === "float16" ? 16 : 32} bits`);
      }
    }
  } else words.set(data);
  return new Uint32Array(words.buffer, 0, length);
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
function runsOf(shape, start, box) {
  const last = box.findLastIndex((n, axis) => n !== shape[axis]);
  let offsets = [0];
  for (let axis = 0; axis <= last; axis++) {
    const steps = Array.from({ length: axis < last ? box[axis] : 1 }, (_, i) => start[axis] + i);
    offsets = offsets.flatMap((offset) => steps.map((i) => offset * shape[axis] + i));
  }
  const length = count(box) / offsets.length;
  return offsets.map((offset, i) => [offset * count(shape.slice(last + 1)), i * length, length]);
}
