// Prefill and greedy decoding, in tokens a second. Both sides keep the cache on the GPU.
import { gpuTime, loadBundle, median, openOnnxruntime, steady } from "./measure.js";

function best(logits) {
  let at = 0;
  for (let i = 1; i < logits.length; i++) if (logits[i] > logits[at]) at = i;
  return at;
}
const row = (tokens) => BigInt64Array.from(tokens, BigInt);

/** `step` takes new tokens and the count of earlier ones, and gives the logits. */
async function looped(step, prompt, count) {
  const logits = [Array.from(await step(prompt, 0)), Array.from(await step([1], prompt.length))];
  const decode = [];
  await steady(() => step(prompt, 0), 500); // an idle GPU lowers its clock
  const prefill = (1000 * prompt.length) / (await steady(() => step(prompt, 0), 500)).ms;
  for (let round = 0; round < 3; round++) {
    let token = best(await step(prompt, 0));
    const start = performance.now();
    for (let i = 0; i < count; i++) token = best(await step([token], prompt.length + i));
    decode.push((1000 * count) / (performance.now() - start));
  }
  return { logits, prefill, loop: median(decode) };
}

export async function onnxruntime({ layers, shared, head }, prompt, count, matrix) {
  const names = Array.from({ length: 2 * layers }, (_, i) => `${i >> 1}.${i % 2 ? "value" : "key"}`);
  const [ort, session] = await openOnnxruntime("model", matrix, { preferredOutputLocation: Object.fromEntries(names.map((name) => [`present.${name}`, "gpu-buffer"])) });
  const empty = new ort.Tensor("float16", new Uint16Array(), [1, shared, 0, head]);
  let last = {};
  return looped(async (tokens, seen) => {
    const total = seen + tokens.length;
    const outputs = await session.run({
      input_ids: new ort.Tensor("int64", row(tokens), [1, tokens.length]),
      attention_mask: new ort.Tensor("int64", new BigInt64Array(total).fill(1n), [1, total]),
      ...Object.fromEntries(names.map((name) => [`past_key_values.${name}`, seen ? last[`present.${name}`] : empty])),
    });
    for (const name of names) last[`present.${name}`]?.dispose();
    return (last = outputs).logits.data;
  }, prompt, count);
}

async function generated(model, prompt, count, options) {
  const rates = [];
  for (let round = 0; round < 3; round++) {
    const times = [];
    for await (const token of model.generate(prompt, { maxTokens: count + 1, ...options })) times.push([performance.now(), token][0]);
    rates.push((1000 * count) / (times[count] - times[0]));
  }
  return median(rates);
}

export async function gpuconv(prompt, count, depths) {
  const results = {};
  for (const matrix of [false, true]) {
    const model = await loadBundle("bundle", matrix);
    const step = async (tokens, seen) => {
      model.rewind(seen);
      return (await model.run({ input_ids: { data: row(tokens), shape: [1, tokens.length] } })).logits.data;
    };
    const result = (results[matrix ? "matrix" : "shipped"] = await looped(step, prompt, matrix ? 1 : count));
    result.prefillGpu = await gpuTime(model.device, () => step(prompt, 0));
    if (!matrix) {
      result.stepGpu = await gpuTime(model.device, () => step([1], prompt.length));
      result.generate = await generated(model, prompt, 2 * count, { temperature: 0 });
      result.sampled = await generated(model, prompt, 2 * count, { temperature: 0.8, topK: 50, topP: 0.9, repetitionPenalty: 1.1 });
      result.depths = {};
      for (const depth of depths) {
        result.depths[depth] = await generated(model, Array.from({ length: depth }, (_, i) => prompt[i % prompt.length]), count, { temperature: 0 });
      }
    }
    await model.dispose();
  }
  return results;
}
