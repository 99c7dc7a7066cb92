// Replays WebGPU plans.
/** @import { Backend, Device, Plan, Pool } from "./internal.js" */
/** @import { Options } from "./gpuconv.js" */
import { pacer, sleep } from "./pace.js";
import { refuse, take } from "./tensors.js";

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
const MAPPED_UPLOAD = 1 << 20; // bytes from which a staging buffer is quicker than writeBuffer
const CHUNK = 1 << 19; // words
const EAGER = 48; // dispatches, after which an idle GPU may as well begin
const IN_FLIGHT = 8;

/** @param {Options} options @param {unknown} _ @param {GPUAdapter | null} adapter @returns {Device} */
export function probe(options, _, adapter) {
  const given = /** @type {GPUDevice | undefined} */ (options.device);
  const { limits, features } = given ?? /** @type {GPUAdapter} */ (adapter);
  /** @type {any} */
  const info = given?.adapterInfo ?? adapter?.info ?? {};
  const { vendor = "" } = info;
  const suits = (/** @type {string} */ name) =>
    name.endsWith("matrix")
      ? info.subgroupMinSize * info.subgroupMaxSize === 32 * 32 &&
        [...info.subgroupMatrixConfigs].some((c) => c.componentType + c.resultComponentType + c.M + c.N + c.K === "f16f32161616")
      : vendor !== "apple" || !name.startsWith("packed"); // which emulates int8 dot products
  const phone = /qualcomm|arm|img|samsung/.test(vendor) || (vendor === "apple" && /iPhone/.test(navigator.userAgent));
  return {
    like: phone ? "mobile" : vendor === "nvidia" ? "discrete" : "integrated",
    has: (name) => (features.has(name) || navigator.gpu.wgslLanguageFeatures?.has(name)) && suits(name),
    lacks: (key, need) => need > (limits[LIMITS[key]] ?? 0) && `${LIMITS[key]} is ${limits[LIMITS[key]]}, not ${need}`,
    async open(variants, _plan, losses) {
      const most = (/** @type {string} */ key) => Math.max(...variants.map((variant) => variant.requires.limits[key] ?? 0));
      const wanted = [...variants.flatMap((variant) => variant.requires.features), "timestamp-query"];
      const descriptor = {
        requiredLimits: Object.fromEntries(Object.keys(LIMITS).map((key) => [LIMITS[key], most(key)])),
        requiredFeatures: /** @type {GPUFeatureName[]} */ (wanted.filter((name) => features.has(name))),
      };
      return create(given ?? (await /** @type {GPUAdapter} */ (adapter).requestDevice(descriptor)), !given, losses);
    },
  };
}

/** @param {GPUDevice} device @param {boolean} own @param {number} losses */
function create(device, own, losses) {
  const { queue } = device;
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ, MAP_WRITE } = GPUBufferUsage;

  /**
   * Do the work now, and later throw what the device thought of it.
   * @param {() => unknown} work @param {GPUErrorFilter[]} filters
   */
  function checked(work, filters = ["out-of-memory", "validation"]) {
    for (const filter of filters) device.pushErrorScope(filter);
    const result = (async () => work())();
    return Promise.all([...filters.map(() => device.popErrorScope()), result]).then((errors) => {
      for (const error of errors) if (error instanceof GPUError) throw refuse(error.message);
    });
  }
  const pace = pacer(() => checked(() => queue.submit([]), ["validation"]), losses);

  /** @type {Set<GPUBuffer>} */
  const buffers = new Set();
  const make = (/** @type {number} */ size, /** @type {number} */ usage, mappedAtCreation = false) => {
    const buffer = device.createBuffer({ size, usage, mappedAtCreation });
    buffers.add(buffer);
    return buffer;
  };
  const drop = (/** @type {GPUBuffer | undefined} */ buffer) => buffer && buffers.delete(buffer) && buffer.destroy();
  /** Weights by their blob, and state by its name. @type {Map<unknown, GPUBuffer>} */
  const kept = new Map();
  /** Staging buffers that are free, for uploads and for downloads. @type {GPUBuffer[][]} */
  const [ups, downs] = [[], []];
  const staging = (/** @type {GPUBuffer[]} */ free, /** @type {number} */ size) =>
    take(free, (buffer) => buffer.size >= size, () => {
      drop(free.pop()); // which is too small
      return free === ups ? make(size, MAP_WRITE | COPY_SRC, true) : make(size, MAP_READ | COPY_DST);
    });
  /** Variants have many kernels in common. @type {Map<string, Promise<GPUComputePipeline>>} */
  const pipelines = new Map();
  /** @type {Promise<unknown>[]} */
  const flying = [];

  /** @param {Pool} pool @param {number} number */
  function bufferFor({ role, bytes, blob, name }, number) {
    const key = blob ?? (role === "state" ? (name ?? `#${number}`) : null);
    const old = kept.get(key);
    if (old && old.size >= bytes) return old;
    const buffer = make(bytes, (role === "sizes" ? UNIFORM : STORAGE | COPY_SRC) | COPY_DST);
    if (key !== null) kept.set(key, buffer);
    if (old) {
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(old, 0, buffer, 0, old.size);
      queue.submit([encoder.finish()]);
      drop(old);
      backend.version++;
    }
    return buffer;
  }

  /** A mapping can fail a moment before the device says that it is lost. @param {unknown} error */
  const failed = (error) => Promise.race([lost, sleep(100)]).then(() => Promise.reject(error));

  /** @type {Backend} */
  const backend = {
    device,
    lost: false,
    alignment: 256,
    version: 0,
    dispose() {
      buffers.forEach(drop);
      if (own) device.destroy();
    },
    upload: (pool, data) => checked(() => queue.writeBuffer(bufferFor(pool, 0), 0, data)),

    async compile(kernels, { steps }, file) {
      const text = steps.length ? await file(kernels[steps[0].kernel].blob) : new Uint8Array();
      /** @type {Promise<[GPUComputePipeline, GPUBindGroupLayout]>[]} */
      const compiling = [];
      const compile = async (/** @type {number} */ number) => {
        const { offset, bytes, bindings } = kernels[number];
        const code = new TextDecoder().decode(text.subarray(offset, offset + bytes));
        const entries = bindings.map((use, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type: BINDINGS[use] } }));
        const [group, key] = [device.createBindGroupLayout({ entries }), code.replace(/^(\/\/.*\n)*/, "")];
        const pipeline = pipelines.get(key) ?? device.createComputePipelineAsync({
          layout: device.createPipelineLayout({ bindGroupLayouts: [group] }),
          compute: { module: device.createShaderModule({ code }) },
        });
        pipelines.set(key, pipeline);
        return /** @type {[GPUComputePipeline, GPUBindGroupLayout]} */ ([await pipeline, group]);
      };
      const compiled = await Promise.all(steps.map(({ kernel }) => (compiling[kernel] ??= compile(kernel))));

      /** @type {Plan} */
      let plan;
      /** @type {GPUBuffer[]} */
      let pools = [];
      /** @type {GPUBindGroup[]} */
      let groups;
      const place = (/** @type {number} */ view) => ({ buffer: pools[plan.views[view].pool], offset: plan.views[view].offset, size: plan.views[view].bytes });

      /** @param {GPUComputePassEncoder} pass @param {number} step @param {(x: any) => number} size */
      function dispatch(pass, step, size) {
        const [x, y, z = 1] = steps[step].grid;
        const [across, down] = [size(x), size(y)];
        if (!across || !down) return;
        pass.setPipeline(compiled[step][0]);
        pass.setBindGroup(0, groups[step]);
        pass.dispatchWorkgroups(across, down, size(z));
      }

      return {
        dispatch,
        allocate: (fitted) =>
          checked(() => {
            pools.forEach((buffer, number) => ["weights", "state"].includes(plan.pools[number].role) || drop(buffer));
            plan = fitted;
            pools = plan.pools.map(bufferFor);
            groups = steps.map(({ views }, step) =>
              device.createBindGroup({ layout: compiled[step][1], entries: views.map((view, binding) => ({ binding, resource: place(view) })) }));
          }).catch(failed),

        async run({ sizes, size, start, stop, writes, reads }) {
          const { io } = plan;
          const fetched = reads.filter((read) => !read.buffer && !read.onDevice);
          const bytes = fetched.reduce((sum, read) => sum + 4 * read.count, 0);
          /** @type {GPUBuffer | undefined} */
          let host;
          let [step, cost] = [start, 0];

          const upload = (/** @type {GPUCommandEncoder} */ encoder) => {
            if (io.sizes !== null) queue.writeBuffer(place(io.sizes).buffer, 0, sizes);
            if (io.status !== null) encoder.clearBuffer(place(io.status).buffer, place(io.status).offset, 4);
            for (const write of writes) {
              const [{ words, buffer: source, runs }, { buffer, offset }] = [write, place(write.view)];
              write.onDevice?.(write, { encoder, ...place(write.view) });
              if (source) for (const [from, to, n] of runs) encoder.copyBufferToBuffer(source, 4 * from, buffer, offset + 4 * to, 4 * n);
              if (words && words.byteLength < MAPPED_UPLOAD) queue.writeBuffer(buffer, offset, words);
              else for (let at = 0; words && at < words.length; at += CHUNK) {
                // The browser's GPU process moves one chunk while this fills the next.
                const [chunk, copier] = [words.subarray(at, at + CHUNK), device.createCommandEncoder()];
                const mapped = staging(ups, chunk.byteLength);
                new Uint32Array(mapped.getMappedRange(0, chunk.byteLength)).set(chunk);
                mapped.unmap();
                copier.copyBufferToBuffer(mapped, 0, buffer, offset + 4 * at, chunk.byteLength);
                queue.submit([copier.finish()]);
                mapped.mapAsync(GPUMapMode.WRITE).then(() => ups.push(mapped), () => drop(mapped));
              }
            }
          };
          const download = (/** @type {GPUCommandEncoder} */ encoder) => {
            let at = 0;
            for (const read of reads) {
              const { buffer, offset } = place(read.view);
              if (read.onDevice) read.onDevice(read, { encoder, ...place(read.view) });
              else if (read.buffer) for (const [to, from, n] of read.runs) encoder.copyBufferToBuffer(buffer, offset + 4 * from, read.buffer, 4 * to, 4 * n);
              else encoder.copyBufferToBuffer(buffer, offset, (host ??= staging(downs, bytes)), (at += 4 * read.count) - 4 * read.count, 4 * read.count);
            }
          };
          const submit = () =>
            checked(() => {
              let encoder = device.createCommandEncoder();
              if (step === start) upload(encoder);
              let pass = encoder.beginComputePass();
              for (cost = 0; step < stop; step++) {
                const more = pace.cost(steps[step], size);
                if (cost && cost + more > pace.budget()) break;
                cost += more;
                dispatch(pass, step, size);
                if (step % EAGER === EAGER - 1 && stop - step > EAGER / 2 && pace.isIdle()) {
                  pass.end();
                  queue.submit([encoder.finish()]);
                  pass = (encoder = device.createCommandEncoder()).beginComputePass();
                }
              }
              pass.end();
              if (step === stop) download(encoder);
              queue.submit([encoder.finish()]);
            }, ["validation"]);

          let check = submit();
          for (let before = start; step < stop; check = submit()) {
            await Promise.all([check, pace.wait(queue.onSubmittedWorkDone(), cost)]).catch(failed);
            if (before === (before = step) || backend.lost) throw refuse("the device stopped in the middle of a run");
          }
          // What stays on the device needs no wait: the page's own commands queue up behind these.
          const arrival = host ? host.mapAsync(GPUMapMode.READ, 0, bytes) : reads.some((read) => read.buffer) ? null : queue.onSubmittedWorkDone();
          const done = Promise.all([check, arrival && pace.wait(arrival, cost)]).then(
            () => {
              if (backend.lost) throw refuse("the device was lost");
              if (!host) return;
              const words = new Uint32Array(host.getMappedRange(0, bytes));
              fetched.reduce((at, read) => ((read.words = words.slice(at, at + read.count)), at + read.count), 0);
              host.unmap();
              downs.push(host);
            },
            (error) => (drop(host), failed(error)),
          );
          if (flying.push(done.catch(() => {})) > IN_FLIGHT) await flying.shift();
          return [done];
        },
      };
    },
  };
  const lost = device.lost.then(() => (backend.lost = true));
  return backend;
}
