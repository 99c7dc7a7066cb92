// Replays a WebGPU plan.
/** @import { Backend, Context } from "./internal.js" */

/** @type {Record<string, Exclude<keyof GPUSupportedLimits, "__brand">>} */
const LIMITS = {
  max_binding_bytes: "maxStorageBufferBindingSize",
  max_buffer_bytes: "maxBufferSize",
  max_storage_buffers: "maxStorageBuffersPerShaderStage",
  max_workgroup_bytes: "maxComputeWorkgroupStorageSize",
  max_workgroup_invocations: "maxComputeInvocationsPerWorkgroup",
  max_workgroups: "maxComputeWorkgroupsPerDimension",
};
/** @type {Record<string, GPUBufferBindingType>} */
const BINDINGS = { read: "read-only-storage", write: "storage", uniform: "uniform" };

/** @param {Context} context @returns {Promise<Backend>} */
export async function create({ plan, kernels, options, download }) {
  const given = /** @type {GPUDevice | undefined} */ (options.device);
  const adapter = given ? null : await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  const offered = (given ?? adapter)?.limits;
  if (!offered) throw new Error(globalThis.navigator?.gpu ? "there is no WebGPU adapter" : "there is no WebGPU here");
  const requiredLimits = Object.fromEntries(Object.entries(plan.requires.limits).map(([key, need]) => [LIMITS[key], need]));
  for (const key of Object.values(LIMITS)) {
    if (requiredLimits[key] > (offered[key] ?? 0)) throw new Error(`${key} is ${offered[key]}, not ${requiredLimits[key]}`);
  }
  const files = download(kernels[plan.steps[0]?.kernel]?.blob ?? 0);
  const device = given ?? (await /** @type {GPUAdapter} */ (adapter).requestDevice({ requiredLimits }));

  /**
   * Do the work, then throw what the device thought of it.
   * @template T
   * @param {() => T} work
   */
  async function checked(work) {
    device.pushErrorScope("out-of-memory");
    device.pushErrorScope("validation");
    const result = (async () => work())();
    const [value, ...errors] = await Promise.all([result, device.popErrorScope(), device.popErrorScope()]);
    for (const error of errors) if (error) throw new Error(`gpuconv: ${error.message}`);
    return value;
  }

  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  /** @type {GPUBuffer[]} */
  const buffers = [];
  /** @type {Map<number, GPUBuffer>} */
  const staging = new Map();
  const dispose = () => {
    for (const buffer of [...buffers, ...staging.values()]) buffer.destroy();
    if (!given) device.destroy();
  };

  /** @param {number} number @param {Uint8Array} code */
  async function compile(number, code) {
    const { offset, bytes, bindings } = kernels[number];
    const entries = bindings.map((use, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type: BINDINGS[use] } }));
    const layout = device.createBindGroupLayout({ entries });
    const pipeline = await device.createComputePipelineAsync({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module: device.createShaderModule({ code: new TextDecoder().decode(code.subarray(offset, offset + bytes)) }) },
    });
    return { layout, pipeline };
  }

  async function prepare() {
    await checked(() =>
      plan.pools.forEach(({ role, bytes: size }, pool) => {
        buffers.push(device.createBuffer({ size, usage: (role === "sizes" ? UNIFORM : STORAGE | COPY_SRC) | COPY_DST }));
        if (role === "outputs") staging.set(pool, device.createBuffer({ size, usage: MAP_READ | COPY_DST }));
      }),
    );
    /** @type {ReturnType<typeof compile>[]} */
    const compiled = [];
    const steps = plan.steps.map(async (step) => {
      const code = await files.code;
      const { layout, pipeline } = await (compiled[step.kernel] ??= compile(step.kernel, code));
      const entries = step.views.map((view, binding) => {
        const { pool, offset, bytes: size } = plan.views[view];
        return { binding, resource: { buffer: buffers[pool], offset, size } };
      });
      return { pipeline, group: device.createBindGroup({ layout, entries }) };
    });
    const uploads = files.weights.map(async (data, pool) => data && device.queue.writeBuffer(buffers[pool], 0, await data));
    return (await Promise.all([Promise.all(steps), Promise.all(uploads)]))[0];
  }
  const steps = await prepare().catch((error) => {
    dispose();
    throw error;
  });

  /** @type {Backend} */
  const backend = {
    lost: false,
    dispose,
    async run(job) {
      /** @type {Set<GPUBuffer>} */
      const mapped = new Set();
      const work = () => {
        const encoder = device.createCommandEncoder();
        const { sizes, status } = plan.io;
        if (sizes !== null) device.queue.writeBuffer(buffers[plan.views[sizes].pool], 0, job.sizes);
        if (status !== null) encoder.clearBuffer(buffers[plan.views[status].pool], plan.views[status].offset, 4);
        for (const { view, words, buffer, runs } of job.writes) {
          const { pool, offset } = plan.views[view];
          if (words) device.queue.writeBuffer(buffers[pool], offset, words);
          if (buffer) for (const [from, to, n] of runs) encoder.copyBufferToBuffer(buffer, 4 * from, buffers[pool], offset + 4 * to, 4 * n);
        }
        const pass = encoder.beginComputePass();
        for (const step of job.steps) {
          const [x, y, z] = job.grids[step];
          pass.setPipeline(steps[step].pipeline);
          pass.setBindGroup(0, steps[step].group);
          if (x && y) pass.dispatchWorkgroups(x, y, z);
        }
        pass.end();
        for (const { view, count, buffer, runs } of job.reads) {
          const { pool, offset } = plan.views[view];
          const host = /** @type {GPUBuffer} */ (staging.get(pool));
          if (buffer) for (const [to, from, n] of runs) encoder.copyBufferToBuffer(buffers[pool], offset + 4 * from, buffer, 4 * to, 4 * n);
          else encoder.copyBufferToBuffer(buffers[pool], offset, (mapped.add(host), host), offset, 4 * count);
        }
        device.queue.submit([encoder.finish()]);
        // What stays on the device needs no wait: the page's own commands queue up behind these.
        const waits = [...mapped].map((buffer) => buffer.mapAsync(GPUMapMode.READ));
        return Promise.all(job.reads.length ? waits : [device.queue.onSubmittedWorkDone()]);
      };
      try {
        await checked(work);
        for (const read of job.reads.filter((other) => !other.buffer)) {
          const { pool, offset } = plan.views[read.view];
          read.words = new Uint32Array(/** @type {GPUBuffer} */ (staging.get(pool)).getMappedRange(offset, 4 * read.count).slice(0));
        }
      } catch (error) {
        // A mapping can fail a moment before the device says that it is lost.
        await Promise.race([lost, new Promise((resolve) => setTimeout(resolve, 100))]);
        throw error;
      } finally {
        for (const buffer of mapped) buffer.unmap();
      }
    },
  };
  const lost = device.lost.then(() => (backend.lost = true));
  return backend;
}
