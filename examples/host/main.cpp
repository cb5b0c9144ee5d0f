// Runs a decoder layer's norm and MLP on this program's own stream, then as a CUDA graph, and
// checks both against plain loops. With no GPU it runs on the CPU.

#include <tcc/Runtime.h>

#ifdef HAVE_CUDA_RUNTIME
#include <cuda_runtime_api.h>
#endif

#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#ifndef DECODER_TX
#define DECODER_TX "decoder.tx"
#endif

namespace {

constexpr int64_t Tokens = 16, Width = 512, Hidden = 1376;
constexpr float Epsilon = 1e-5F;

/// A bf16 is the upper half of a float.
using Bf16 = uint16_t;
float widen(Bf16 value) {
  uint32_t bits = uint32_t(value) << 16;
  float result = 0;
  std::memcpy(&result, &bits, sizeof result);
  return result;
}

/// A tensor on the device, and its values.
struct Weights {
  Weights(tcc::Span<int64_t> shape, float scale, tcc::Device device, std::mt19937 &engine)
      : tensor(tcc::DType::BF16, shape, device) {
    std::vector<Bf16> narrow(tensor.elementCount());
    for (Bf16 &element : narrow) {
      float value = std::normal_distribution<float>(0, scale)(engine);
      uint32_t bits = 0;
      std::memcpy(&bits, &value, sizeof bits);
      element = bits >> 16;
      values.push_back(widen(element));
    }
    tensor.copyFrom(narrow.data());
  }

  /// The dot product of a row with `vector`.
  float dot(int64_t row, const std::vector<float> &vector) const {
    float sum = 0;
    for (size_t i = 0; i < vector.size(); ++i)
      sum += values[row * vector.size() + i] * vector[i];
    return sum;
  }

  tcc::Tensor tensor;
  std::vector<float> values;
};

struct Layer {
  explicit Layer(tcc::Device device)
      : x({Tokens, Width}, 1, device, engine), norm({Width}, 1, device, engine),
        gate({Hidden, Width}, 0.04F, device, engine), up({Hidden, Width}, 0.04F, device, engine),
        down({Width, Hidden}, 0.04F, device, engine) {}

  std::vector<tcc::Argument> getArguments() const {
    return {x.tensor, norm.tensor, gate.tensor, up.tensor, down.tensor, Epsilon};
  }

  std::vector<float> computeWithLoops() const {
    std::vector<float> result = x.values, activations(Hidden);
    for (int64_t token = 0; token < Tokens; ++token) {
      std::vector<float> h(&x.values[token * Width], &x.values[token * Width] + Width);
      float scale = 1 / std::sqrt(x.dot(token, h) / Width + Epsilon);
      for (int64_t i = 0; i < Width; ++i)
        h[i] *= scale * norm.values[i];
      for (int64_t i = 0; i < Hidden; ++i) {
        float gated = gate.dot(i, h);
        activations[i] = gated / (1 + std::exp(-gated)) * up.dot(i, h);
      }
      for (int64_t i = 0; i < Width; ++i)
        result[token * Width + i] += down.dot(i, activations);
    }
    return result;
  }

  std::mt19937 engine;
  Weights x, norm, gate, up, down;
};

/// Waits for the stream, and clears `y` so that the next run has to write it again.
void verify(const char *what, const tcc::Tensor &y, const std::vector<float> &expected,
            void *stream = nullptr) {
  std::vector<Bf16> got(expected.size());
  y.copyTo(got.data(), stream);
  double error = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(widen(got[i]) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  error = std::sqrt(error / size);
  std::printf("%s: relative error %.4f\n", what, error);
  if (!(error < 0.01))
    throw std::runtime_error("the result is wrong");
  y.copyFrom(std::vector<Bf16>(got.size()).data(), stream);
}

#ifdef HAVE_CUDA_RUNTIME
void check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(error));
}

void runOnOwnStream(const tcc::Function &mlp, const Layer &layer, const tcc::Tensor &y) {
  std::vector<tcc::Argument> arguments = layer.getArguments();
  std::vector<float> expected = layer.computeWithLoops();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  // Compiling ahead of the first call is optional, and so is supplying the workspace.
  tcc::Workspace workspace;
  workspace.bytes = mlp.prepare(arguments);
  check(cudaMalloc(&workspace.data, workspace.bytes));
  mlp.run(arguments, {y}, stream, workspace);
  verify("on a stream", y, expected, stream);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  mlp.run(arguments, {y}, stream, workspace);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream));
  verify("as a CUDA graph", y, expected, stream);

  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  check(cudaFree(workspace.data));
  check(cudaStreamDestroy(stream));
}
#endif

} // namespace

int main(int argc, char **argv) try {
  tcc::Device device = tcc::Device::best();
  if (device.isCuda())
    std::printf("running on %s\n", device.name().c_str());
  else
    std::printf("there is no GPU: running on cpu\n");

  auto mlp = tcc::Function::fromFile(argc > 1 ? argv[1] : DECODER_TX);
  Layer layer(device);
  tcc::Tensor y(tcc::DType::BF16, {Tokens, Width}, device);
  mlp.run(layer.getArguments(), {y});
  verify("direct call", y, layer.computeWithLoops());
#ifdef HAVE_CUDA_RUNTIME
  if (device.isCuda())
    runOnOwnStream(mlp, layer, y);
#endif
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
