// Runs jobs on the CPU backend of TF.js. Reads a JSON object of jobs from one file and writes the results to another.
//
//   {model, inputs, outputs}   run a saved graph or layers model
//   {build, save, inputs}      make a layers model from an expression, give it seeded weights, save it and run it
//   {compute, inputs}          evaluate an expression of the inputs
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
const bytes = (buffer) => new Uint8Array(buffer).buffer;
const mapValues = (object, f) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, f(value)]));

function decode({ dtype, shape, data }) {
  return tf.tensor(new ARRAYS[dtype](bytes(Buffer.from(data, "base64"))), shape, dtype);
}

function encode(tensor) {
  const data = Buffer.from(ARRAYS[tensor.dtype].from(tensor.dataSync()).buffer).toString("base64");
  return { dtype: tensor.dtype, shape: tensor.shape, data };
}

async function runSaved(file, inputs, outputs) {
  const { weightsManifest, ...model } = JSON.parse(fs.readFileSync(file, "utf8"));
  const shards = weightsManifest.flatMap((group) => group.paths);
  const source = tf.io.fromMemory({
    ...model,
    weightSpecs: weightsManifest.flatMap((group) => group.weights),
    weightData: bytes(Buffer.concat(shards.map((name) => fs.readFileSync(path.join(path.dirname(file), name))))),
  });
  if (model.modelTopology.node) return (await tf.loadGraphModel(source)).executeAsync(inputs, outputs);
  return (await tf.loadLayersModel(source)).predict(Object.values(inputs));
}

async function runBuilt(expression, folder, inputs) {
  const symbols = Object.entries(inputs).map(([name, x]) => tf.input({ name, shape: x.shape.slice(1), dtype: x.dtype }));
  const made = new Function("tf", "L", ...Object.keys(inputs), `return ${expression}`)(tf, tf.layers, ...symbols);
  const model = made instanceof tf.LayersModel ? made : tf.model({ inputs: symbols, outputs: made });
  model.weights.forEach((weight, n) => {
    weight.write(tf.randomUniform(weight.shape, weight.name.includes("variance") ? 0.1 : -1, 1, "float32", n + 1));
  });
  await model.save(
    tf.io.withSaveHandler(async ({ modelTopology, weightSpecs, weightData }) => {
      const weightsManifest = [{ paths: ["weights.bin"], weights: weightSpecs }];
      fs.mkdirSync(folder, { recursive: true });
      fs.writeFileSync(path.join(folder, "model.json"), JSON.stringify({ modelTopology, weightsManifest }));
      fs.writeFileSync(path.join(folder, "weights.bin"), Buffer.from(weightData));
    }),
  );
  return model.predict(Object.values(inputs));
}

function run(job) {
  const inputs = mapValues(job.inputs, decode);
  if (job.model) return runSaved(job.model, inputs, job.outputs);
  if (job.build) return runBuilt(job.build, job.save, inputs);
  return new Function("tf", ...Object.keys(inputs), `return ${job.compute}`)(tf, ...Object.values(inputs));
}

async function main(jobsFile, resultsFile) {
  await tf.setBackend("cpu");
  const results = {};
  for (const [name, job] of Object.entries(JSON.parse(fs.readFileSync(jobsFile, "utf8")))) {
    try {
      results[name] = [await run(job)].flat().map(encode);
    } catch (error) {
      results[name] = String(error);
    }
  }
  fs.writeFileSync(resultsFile, JSON.stringify(results));
}

main(...process.argv.slice(2));
