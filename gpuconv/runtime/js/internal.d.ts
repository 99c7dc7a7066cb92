// The manifest, and what passes between the core and a target. Bundles do not carry this file.
import type { Options, Target } from "./gpuconv.js";

export type Size = number | string | [string, ...Size[]];
export interface TensorInfo { name: string; dtype: string; storage: string; shape: Size[]; image: boolean }
export interface Pool { role: string; bytes: number; blob: number | null; widen: boolean; channels: number; address: number }
export interface View { pool: number; offset: number; bytes: number }
export interface Piece { view: number; start: number[]; shape: Size[] }
export interface Kernel { name: string; blob: number; offset: number; bytes: number; bindings: string[] }

export interface Statement { op: string; symbols: string[]; sizes: Size[]; steps: number[]; view: number; message: string; blocks: Statement[][] }
export type Request = ReturnType<typeof import("./gpuconv-tensors.js").planRun>;

export interface Plan {
  control: Statement[] | null;
  target: Target;
  requires: { limits: Record<string, number> };
  guards: { zero: Size; message: string }[];
  pools: Pool[];
  views: View[];
  io: { inputs: Piece[][]; outputs: Piece[][]; status: number | null; sizes: number | null };
  steps: { kernel: number; views: number[]; grid: Size[] }[];
  messages: string[];
  texture_width: number;
  module: { relaxed: number; plain: number; pages: number; max_threads: number };
}

export interface Manifest {
  format: string;
  version: number;
  symbols: { name: string; min: number; max: number; step: number }[];
  inputs: TensorInfo[];
  outputs: TensorInfo[];
  blobs: { file: string; bytes: number; sha256: string }[];
  kernels: Kernel[];
  plans: Plan[];
  state: { input: string; shape: Size[]; room: number[] }[];
}

export interface Context {
  plan: Plan;
  kernels: Kernel[];
  options: Options;
  /** Start downloading a blob of code, and each pool's weights. */
  download(code: number): { code: Promise<Bytes>; weights: (Promise<Bytes> | null)[] };
}

export type Bytes = Uint8Array<ArrayBuffer>;
export type Words = Uint32Array<ArrayBuffer>;

/** `count` words of a view. With `buffer`, they are copied on the device, in runs of [whole, piece, length]. */
export interface Transfer { view: number; count: number; words?: Words; buffer?: GPUBuffer; runs: number[][] }

export interface Job {
  /** The symbols' values, padded to a multiple of four. */
  sizes: Words;
  grids: number[][];
  steps: number[];
  writes: Transfer[];
  /** A target fills in their `words`. It also clears the status word before the steps. */
  reads: Transfer[];
}

export interface Backend {
  lost: boolean;
  run(job: Job): Promise<void>;
  dispose(): void;
}
