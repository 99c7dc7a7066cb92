// The manifest, and what passes between the core and a target. Bundles do not carry this file.
import type { Decoder, Model, Target } from "./gpuconv.js";

export type { Decoder };

export type Size = number | string | [string, ...Size[]];
export interface TensorInfo { name: string; dtype: string; storage: string; shape: Size[]; image: boolean; placement?: Size[] }
export interface Pool { role: string; bytes: number; blob: number | null; widen: boolean; channels: number; address: number | null; name?: string; half?: boolean }
export interface View { pool: number; offset: number; bytes: number; used?: Size }
export interface Piece { view: number; start: number[]; shape: Size[] }
export interface Kernel { name: string; blob: number; offset: number; bytes: number; bindings: string[] }
export interface State { input: string; output: string; shape: Size[]; room: number[]; grows?: number; unread?: boolean }
export interface Statement { op: string; symbols: string[]; sizes: Size[]; steps: number[]; view: number; message: string; blocks: Statement[][] }

/** What a runtime chooses a plan by. */
interface Scope {
  target: Target;
  requires: { features: string[]; limits: Record<string, number> };
  gpus?: string[];
  sizes?: { size: Size; max: number }[];
}
export interface Variant extends Scope { entry: string; blob: number | null }
export interface Build { kernels: Kernel[]; plan: Plan }

export interface Plan extends Scope {
  control: Statement[] | null;
  guards: { zero: Size; message: string }[];
  pools: Pool[];
  views: View[];
  io: { inputs: Piece[][]; outputs: Piece[][]; status: number | null; sizes: number | null };
  steps: { kernel: number; views: number[]; grid: Size[]; flops: Size; bytes: Size }[];
  messages: string[];
  texture_width: number;
  module: { relaxed: number; plain: number; pages: number; max_threads: number; first_step?: number; table?: number; fixed_bytes?: number };
}

export interface Entry {
  name: string;
  symbols: { name: string; min: number; max: number; step: number; inner: boolean; value?: Size }[];
  inputs: TensorInfo[];
  outputs: TensorInfo[];
  state: State[];
}

export interface Manifest extends Omit<Entry, "name"> {
  format: string;
  version: number;
  blobs: { file: string; bytes: number; sha256: string }[];
  kernels: Kernel[];
  plans: Plan[];
  entry?: string;
  entries?: Entry[];
  gpus?: { name: string; like: string }[];
  variants?: Variant[];
  decoder?: Decoder;
  text?: { tokenizer: number; settings: number };
}

/** `start` begins an encoder-decoder's answer. */
export interface TextSettings {
  tokens: Record<string, string>;
  template: string | null;
  start: number[];
  sampling: { temperature: number; top_k?: number; top_p?: number; repetition_penalty: number };
}

export type Bytes = Uint8Array<ArrayBuffer>;
export type Words = Uint32Array<ArrayBuffer>;
export type Folder = Awaited<ReturnType<typeof import("./files.js").openFolder>>;
export type Request = ReturnType<typeof import("./tensors.js").planRun>;

/** Where a view lies: on WebGPU a range of a buffer, and on WebGL the texels from one on. */
export type Place =
  | { encoder: GPUCommandEncoder; buffer: GPUBuffer; offset: number; size: number }
  | { texture: WebGLTexture; frame: WebGLFramebuffer; texel: number; width: number };

/** A tensor of a run: as words, in a buffer, or moved by `onDevice`, which is called for each of its pieces. */
export interface Source {
  shape: number[];
  words?: Words;
  buffer?: GPUBuffer;
  onDevice?: (transfer: Transfer, place: Place) => void;
  /** Of an output. */
  info?: TensorInfo;
}

/** What to call when a run has ended, however it did. The run fails if one of them rejects. */
export type Afterwards = (() => unknown)[];

/** Copies a picture of this width and height on the device, shrunk by the factor to the shape. Null if the browser cannot. */
export type Capture = (picture: any, size: number[], factor: number, shape: number[], afterwards: Afterwards) => Pick<Source, "buffer" | "onDevice"> | null;

/** An output as a picture. `axes` and `strides` are those of its rows, columns and channels, of which `channels` from `channel` on are drawn. */
export interface Look { width: number; height: number; axes: number[]; strides: number[]; channel: number; channels: number; storage: string; low: number; high: number }

/** Takes over an output's reads, and gives the function that draws it once they are done, and that may give an error. */
export type Painter = (surface: any, look: Look, reads: Transfer[], afterwards: Afterwards) => () => void | Error | null | Promise<Error | null>;

/** In the page's own WebGL context, all work lies between `enter` and `leave`, or is done by a function from `around`. */
export interface Guest {
  enter(): void;
  leave(): void;
  around<Given extends unknown[], Result>(work: (...given: Given) => Result): (...given: Given) => Result;
}

/** `count` words of a view, which hold the `box` from `start`. `runs` are of [offset in the whole, in the piece, length]. */
export interface Transfer extends Omit<Source, "shape"> { view: number; count: number; runs: number[][]; of?: Source; start?: number[]; box?: number[] }

export interface Job {
  /** The symbols' values, padded to a multiple of four. */
  sizes: Words;
  size: (x: Size) => number;
  start: number;
  stop: number;
  writes: Transfer[];
  /** A target fills in their `words`. It also clears the status word before the steps. */
  reads: Transfer[];
}

/** Ends once the job is submitted, with the promise of its results. The next job may be submitted at once. */
export type Travel = (job: Job) => Promise<[Promise<unknown>]>;

export interface Compiled {
  /** Gives the pools of the fitted plan their memory, in place of any that they had. State keeps what it holds. */
  allocate(plan: Plan): unknown;
  run: Travel;
  dispatch?: (pass: GPUComputePassEncoder, step: number, size: Job["size"]) => void;
}
export interface Program extends Omit<Compiled, "allocate"> { plan: Plan; fits(size: Job["size"]): boolean; fit(size: Job["size"]): Promise<void> }

export interface Backend {
  lost: boolean;
  alignment: number;
  /** Rises when state that plans share has moved. */
  version: number;
  device?: GPUDevice;
  gl?: WebGL2RenderingContext;
  guest?: Guest;
  link?: (fragmentShader: string) => WebGLProgram;
  /** Compiles the code that all of the target's plans share. */
  start?(file: (blob: number) => Promise<Bytes>): Promise<unknown>;
  upload(pool: Pool, data: Bytes): Promise<void>;
  compile(kernels: Kernel[], plan: Plan, file: (blob: number) => Promise<Bytes>): Promise<Compiled>;
  dispose(): void;
}

/** What a target knows of its device before it opens it. */
export interface Device {
  like?: string;
  has?(feature: string): boolean;
  lacks?(limit: string, need: number): string | false;
  open(variants: Variant[], main: Plan, losses: number): Promise<Backend>;
}

/** A target, open, with the plans that suit it. */
export interface Engine {
  backend: Backend;
  about: Pick<Model, "target" | "gpu" | "features" | "variant">;
  program(entry: Entry, size: Job["size"]): Promise<Program>;
  /** The same, if it is ready and takes its inputs before it waits for anything. */
  now(entry: Entry, size: Job["size"]): Program | undefined;
}
