export type Target = "webgpu" | "webgl" | "wasm";

export type Data =
  | Float32Array | Float64Array
  | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint16Array | Uint32Array | BigUint64Array;

/** A GPUBuffer, spelled so that these declarations need no WebGPU types. */
export interface DeviceBuffer {
  readonly size: number;
  readonly usage: number;
}

/** Row-major. int64 is a BigInt64Array, bool a Uint8Array, and float16 and bfloat16 are Float32Arrays. */
export interface Tensor<D = Data> {
  data: D;
  shape: number[];
}

/** A GPUTexture of the model's device, or a WebGLTexture of the `context` that `load` was given. Its first row is the top. */
export type Texture = { readonly format: string; readonly width: number; readonly height: number } | { texture: object; width: number; height: number };

/** A canvas, a video, a video frame, an image, an ImageBitmap or a texture; or ImageData, which also works in Node. */
export type Picture = CanvasImageSource | Texture | { data: Uint8ClampedArray; width: number; height: number };

export type Surface = HTMLCanvasElement | OffscreenCanvas | Texture;

/** Where an output goes. `range` is the values that are black and white, and `channel` picks one to draw as a mask. */
export type Destination = DeviceBuffer | Surface | { to: Surface; range?: [number, number]; channel?: number };

/** The rectangle of a picture, in its pixels, that the model sees. A letterbox's reaches beyond the picture. */
export interface Region {
  x: number;
  y: number;
  width: number;
  height: number;
  inputWidth: number;
  inputHeight: number;
  /** x, y pairs, as a box's corners are: in the input's pixels, or `normalized` to 0..1. */
  toPicture(points: ArrayLike<number>, options?: { normalized?: boolean }): number[];
}

export type Inputs = Record<string, Tensor<Data | DeviceBuffer> | Picture>;

export interface Description {
  name: string;
  dtype: string;
  /** Numbers, the names of symbols, or expressions over them. */
  shape: unknown[];
  /** Whether the input takes a picture. */
  image: boolean;
}

export interface Options {
  /** Which to try, in order. The default is webgpu, webgl, wasm, except that a GPU in software comes last. */
  targets?: Target[];
  /** The page's own GPUDevice. */
  device?: object;
  /** The page's own WebGL2RenderingContext, whose state is kept. It makes webgl the default target. */
  context?: object;
  /** The entry that runs unless a call names another. */
  entry?: string;
  /** Whose plans to use: mobile, integrated, discrete, or the name of a GPU's file. The default is the adapter's class. */
  gpu?: string;
  /** The only optional features of WebGPU to use. The default is all that the adapter offers. */
  features?: string[];
  /** For WASM on a cross-origin-isolated page. The default is one for each two logical cores, up to eight. */
  threads?: number;
  /** Whether to keep files in the Cache API, by their hash. The default is true. */
  cache?: boolean;
  onProgress?: (progress: { loaded: number; total: number }) => void;
  signal?: AbortSignal;
}

/** Of a bundle that was converted with --context. */
export interface Decoder {
  /** The name of the input that takes tokens. */
  tokens: string;
  context: number;
  /** The most tokens in one run. */
  chunk: number;
  vocabulary: number;
  stop: number[];
  /** Whether the cache can go back to an earlier token. */
  rewinds: boolean;
  /** The entries that turn a source into state. */
  before: string[];
}

export interface Generation {
  /** The default is until the context is full. */
  maxTokens?: number;
  /** 0 takes the best token. The default is 1. */
  temperature?: number;
  /** Draw among only this many of the best tokens, and then among the fewest that have this share of the probability. */
  topK?: number;
  topP?: number;
  /** Divides the positive logits, and multiplies the negative ones, of tokens that are in the text already. */
  repetitionPenalty?: number;
  seed?: number;
  /** Tokens that end the text, and are not given. The default is the bundle's. */
  stop?: Iterable<number | bigint>;
  /** Ends the text, without an error. */
  signal?: AbortSignal;
  /** The inputs of the encoder. Without them, the last ones still hold. */
  source?: Inputs;
  /** May change each step's logits, or give others: -Infinity rules a token out. Steps then wait for each other. */
  processLogits?: (logits: Float32Array, tokens: number[]) => Float32Array | void | Promise<Float32Array | void>;
}

/** Milliseconds for each step of the plan, by the GPU's clock or the page's, and for the copies in and out. */
export interface Times {
  steps: number[];
  upload: number;
  download: number;
  timer: "gpu" | "page";
}

export interface Model {
  readonly target: Target;
  /** The targets that were tried first, and why each was passed over. */
  readonly fallbacks: { target: Target; reason: string }[];
  /** The GPU whose plans are used, and the optional features that they need. */
  readonly gpu: string | undefined;
  readonly features: string[];
  /** The plan of the last run. */
  readonly variant: { entry: string; gpus: string[]; features: string[]; sizes: { size: unknown; max: number }[] } | null;
  /** On WebGPU, the GPUDevice. */
  readonly device: object | undefined;
  readonly inputs: Description[];
  readonly outputs: Description[];
  readonly entries: Record<string, { inputs: Description[]; outputs: Description[] }>;
  /** The shape of each input that the device keeps from the last run. Such inputs need not be given. */
  readonly state: Record<string, number[]>;
  /** Forgets the state. The next run starts from zeros, with no rows along an axis that grows. */
  reset(): Promise<void>;
  /** The rows of the state that grows: for a decoder, the tokens in its cache. */
  readonly length: number;
  /** Keeps at most that many rows of the state that grows, as if the later ones had never been added. */
  rewind(length: number): Promise<void>;
  readonly decoder: Decoder | undefined;
  /** The tokens that follow a prompt, which is the whole text so far. What it shares with the last is not computed again. */
  generate(ids: Iterable<number | bigint>, options?: Generation): AsyncGenerator<number, void>;
  /** Calls may overlap: they are on the device together, in order. An input may be changed once this returns. */
  run(inputs: Inputs): Promise<Record<string, Tensor>>;
  /** On WebGPU, the outputs named in `into` are copied to those buffers and not read back. */
  run(inputs: Inputs, into: Record<string, DeviceBuffer>): Promise<Record<string, Tensor<Data | DeviceBuffer>>>;
  /** An output that is given a canvas or a texture is stretched over it. */
  run<Into extends Record<string, Destination>>(inputs: Inputs, into: Into, options?: { entry?: string }): Promise<Record<string, Tensor<Data | Into[keyof Into]>>>;
  /** What the input called `name`, or the first that takes pictures, sees of this one. */
  region(picture: Picture, name?: string, options?: { entry?: string }): Region;
  /** Makes a run, one part at a time. */
  time(inputs: Inputs, options?: { entry?: string }): Promise<Times>;
  /** Frees the device's memory, after any runs that are under way. */
  dispose(): Promise<void>;
}

/** What a bundle's gpuconv-model.d.ts declares. */
export interface Signature {
  entry: string;
  entries: Record<string, { inputs: object; outputs: object }>;
}

type Own<S extends Signature, Entry, Side extends "inputs" | "outputs"> = S["entries"][Entry & keyof S["entries"]][Side];

/** A model that takes and gives only its own names and arrays. `First` is the `entry` that `load` was given. */
export interface TypedModel<S extends Signature, First = S["entry"]> extends Omit<Model, "run"> {
  run(inputs: Own<S, First, "inputs">): Promise<Own<S, First, "outputs">>;
  run<Into extends { [Name in keyof Own<S, Entry, "outputs">]?: Destination }, Entry extends keyof S["entries"] = First & keyof S["entries"]>(
    inputs: Own<S, NoInfer<Entry>, "inputs">,
    into: Into,
    options?: { entry?: Entry },
  ): Promise<Omit<Own<S, Entry, "outputs">, keyof Into> & { [Name in keyof Into]: Tensor<Into[Name]> }>;
}

/** Load the bundle in the folder at `url`, which by default is the one that holds this module. */
export function load(url?: string | URL, options?: Options): Promise<Model>;
export function load<S extends Signature, First = S["entry"]>(url?: string | URL, options?: Options): Promise<TypedModel<S, First>>;

/** The value of a dimension of a `Description`, given the value of each symbol. */
export function evaluate(size: unknown, symbols: Map<string, number>): number;
