// Runs llama.tx on a Hugging Face folder: takes the ids of a prompt's tokens, and prints those of
// its completion. On a GPU each token is one launch of a CUDA graph.
//
//   llama FOLDER [--count=64 --context=1024 --temperature=0 ...] ID...

#include "Checkpoint.h"

#ifdef HAVE_CUDA_RUNTIME
#include <cuda_runtime_api.h>
#endif

#include <deque>
#include <functional>
#include <iostream>

/// The text of llama.tx, which CMakeLists.txt puts into a source file.
extern const char *const Model;

namespace {

/// The options are those of generate.py.
Json parseCommand(const std::vector<std::string> &words) {
  Json options = {{"count", 64}, {"context", 1024},    {"dtype", "auto"}, {"device", "best"},
                  {"seed", 0},   {"temperature", 0.0}, {"top-k", 50},     {"top-p", 1.0}};
  const std::string usage = "usage: llama FOLDER [--OPTION=VALUE...] ID..., with " + options.dump();
  std::vector<int64_t> prompt;
  for (size_t i = 1; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string text = words[i].substr(equals + 1);
    const Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (equals == std::string::npos) {
      require(number.is_number_unsigned(), words[i] + " is no token\n" + usage);
      prompt.push_back(number);
      continue;
    }
    const auto option = options.find(words[i].substr(2, equals - 2));
    require(option != options.end() && option->is_number() == number.is_number(),
            words[i] + " is no option\n" + usage);
    *option = number.is_number() ? number : Json(text);
  }
  require(!prompt.empty(), usage);
  options["prompt"] = prompt;
  return options;
}

template <typename T>
T choose(const Json &options, const std::string &name, const std::map<std::string, T> &choices) {
  const auto found = choices.find(options[name]);
  require(found != choices.end(), "--" + name + " cannot be " + options[name].dump());
  return found->second;
}

Json readConfig(const Path &folder) {
  Json config = readJson(folder / "config.json");
  const Json rope = config.value("rope_parameters", config.value("rope_scaling", Json::object()));
  auto expect = [](const std::string &name, const std::string &value,
                   const std::set<std::string> &known) {
    require(known.count(value) != 0,
            "config.json has the " + name + " " + value + ", which llama.tx does not compute");
  };
  expect("model_type", config.value("model_type", "None"), {"llama"});
  expect("hidden_act", config.value("hidden_act", "silu"), {"silu"});
  expect("rope_type", rope.value("rope_type", rope.value("type", "default")),
         {"default", "llama3"});
  if (exists(folder / "generation_config.json"))
    config.update(readJson(folder / "generation_config.json"));
  return config;
}

/// Arguments by path, with the memory of their paths and tensors.
struct Arguments {
  void add(const std::string &path, const tcc::Argument &value) {
    list.emplace_back(paths.emplace_back(path).c_str(), value);
  }
  void addNumbers(const std::string &path, const Json &json) {
    if (json.is_object())
      for (const auto &[name, value] : json.items())
        addNumbers(path + "." + name, value);
    else if (json.is_boolean())
      add(path, json.get<bool>());
    else if (json.is_number())
      add(path, json.is_number_float() ? tcc::Argument(json.get<double>()) : json.get<int64_t>());
  }
  /// The first is the tokens.
  std::vector<tcc::Argument> list{1};
  std::deque<std::string> paths;
};

tcc::Tensor upload(const std::vector<int64_t> &values, tcc::Span<int64_t> shape,
                   tcc::Device device) {
  tcc::Tensor tensor(tcc::DType::I64, shape, device);
  tensor.copyFrom(values.data());
  return tensor;
}

using Work = std::function<void(void *stream)>;

#ifdef HAVE_CUDA_RUNTIME
/// The same work as one launch. The graph lasts as long as the process.
Work capture(const Work &work) {
  auto check = [](cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); };
  cudaStream_t own = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  check(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
  work(own);
  check(cudaStreamEndCapture(own, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  return [=](void *stream) { check(cudaGraphLaunch(executable, cudaStream_t(stream))); };
}
#else
Work capture(const Work &work) { return work; }
#endif

void generate(const Path &folder, const Json &options) {
  const auto device = choose<tcc::Device>(options, "device",
                                          {{"best", tcc::Device::best()},
                                           {"cuda", tcc::Device::cuda()},
                                           {"cpu", tcc::Device::cpu()},
                                           {"sim", tcc::Device::sim()}});
  const Json config = readConfig(folder);
  const Weights weights = readWeights(folder, device);
  const auto type = choose<tcc::DType>(options, "dtype",
                                       {{"auto", weights.begin()->second.type()},
                                        {"bf16", tcc::DType::BF16},
                                        {"f16", tcc::DType::F16},
                                        {"f32", tcc::DType::F32}});
  const std::vector<int64_t> prompt = options["prompt"];
  for (const int64_t id : prompt)
    require(id < config.at("vocab_size"), "the vocabulary has no token " + std::to_string(id));

  const int64_t length = int64_t(prompt.size()), context = options["context"],
                heads = config.at("num_attention_heads");
  require(heads > 0, "config.json gives the model no heads");
  const int64_t shape[] = {1, config.value("num_key_value_heads", heads), context,
                           config.value("head_dim", int64_t(config.at("hidden_size")) / heads)};
  const tcc::Tensor tokens = upload(prompt, {1, length}, device),
                    token = upload({0}, {1, 1}, device), position = upload({0}, {1}, device);
  Arguments arguments;
  std::vector<tcc::Tensor> cache;
  for (int layer = 0; layer < config.at("num_hidden_layers"); ++layer)
    for (const char *half : {".0", ".1"})
      arguments.add("cache." + std::to_string(layer) + half,
                    cache.emplace_back(type, shape, device));
  for (const auto &[name, tensor] : weights)
    arguments.add("w." + name, tensor);
  arguments.add("position", position);
  arguments.addNumbers("config", config);
  arguments.addNumbers("seed", options["seed"]);
  arguments.addNumbers("temperature", options["temperature"]);
  arguments.addNumbers("top_k", options["top-k"]);
  arguments.addNumbers("top_p", options["top-p"]);
  std::vector<tcc::Argument> first = arguments.list, next = arguments.list;
  first[0] = tokens;
  next[0] = token;

  // The position and the token live on the device, so one graph serves every step.
  const auto step = tcc::Function::fromSource(Model, {}, "llama.tx");
  const tcc::Tensor workspace(tcc::DType::U8, {int64_t(step.prepare(next, {token}))}, device);
  Work decode = [&](void *stream) {
    step.run(next, {token}, stream, {workspace.data, workspace.byteCount()});
  };
  if (device.isCuda())
    decode = capture(decode);

  const Json ends = config.value("eos_token_id", Json::array());
  for (int64_t count = 0; count < options["count"]; ++count) {
    require(length + count <= context,
            "the cache of " + std::to_string(context) + " positions is full: raise --context");
    count == 0 ? step.run(first, {token}) : decode(nullptr);
    int64_t chosen = 0;
    token.copyTo(&chosen);
    std::cout << chosen << std::endl;
    if (std::find(ends.begin(), ends.end(), chosen) != ends.end())
      break;
  }
}

} // namespace

int main(int argc, char **argv) try {
  const Json options = parseCommand({argv + 1, argv + argc});
  generate(argv[1], options);
  return 0;
} catch (const std::exception &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
