// Matches each `--in` with its parameter, reads the files, and draws the tensors that are left.

#include "Arguments.h"

#include "Elements.h"
#include "Errors.h"
#include "TensorFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <map>
#include <variant>

namespace tcc::tool {

namespace {

/// Nothing, a number, or a tensor in a file.
using Input = std::variant<std::monostate, Argument, StoredTensor>;

std::optional<Argument> parseNumber(StringRef text) {
  if (text.equals_insensitive("true") || text.equals_insensitive("false"))
    return text.equals_insensitive("true");
  std::string digits = text.str();
  std::erase(digits, '_');
  if (int64_t integer = 0; !StringRef(digits).getAsInteger(text.contains('x') ? 0 : 10, integer))
    return integer;
  if (double real = 0; !digits.empty() && llvm::to_float(digits, real))
    return real;
  return std::nullopt;
}

Input parseValue(const tcc_parameter &parameter, StringRef value) {
  if (std::optional<Argument> number = parseNumber(value)) {
    if (parameter.kind == TCC_PARAMETER_TENSOR)
      failUsage(Twine("'") + parameter.name + "' is a tensor, so it needs a file, not " + value);
    return *number;
  }
  if (size_t end = value.find((CheckpointExtension + ":").str()); end != StringRef::npos) {
    end += CheckpointExtension.size();
    return Safetensors(value.take_front(end).str()).get(value.substr(end + 1));
  }
  if (isCheckpoint(value))
    return Safetensors(value.str()).get(parameter.name);
  if (parameter.kind == TCC_PARAMETER_SCALAR || parameter.kind == TCC_PARAMETER_CONSTANT)
    if (llvm::sys::path::extension(value) != ".npy")
      failUsage(Twine("'") + parameter.name + "' needs a number, True or False, not '" + value +
                "'");
  if (StringRef path = value.rsplit(':').first;
      !llvm::sys::fs::exists(value) && llvm::sys::fs::is_regular_file(path)) {
    // An .npz or an HDF5 file has keys too; opening it says how to convert it.
    openNpy(path.str());
    failUsage("'" + path + "' holds one tensor, so it takes no :KEY");
  }
  return openNpy(value.str());
}

std::string listNames(ArrayRef<tcc_parameter> parameters) {
  return llvm::join(
      llvm::map_range(parameters, [](const tcc_parameter &p) { return StringRef(p.name); }), ", ");
}

/// Fills the inputs that are still open from the tensors that have their parameters' names.
void takeFromCheckpoint(const std::string &path, ArrayRef<tcc_parameter> parameters,
                        std::vector<Input> &inputs) {
  Safetensors checkpoint(path);
  bool hasAny = false;
  for (auto [parameter, input] : llvm::zip(parameters, inputs)) {
    if (!checkpoint.contains(parameter.name))
      continue;
    hasAny = true;
    if (std::holds_alternative<std::monostate>(input))
      input = checkpoint.get(parameter.name);
  }
  if (!hasAny)
    failData("'" + path + "' has no tensor with a parameter's name (" + listNames(parameters) +
             "); write --in NAME=" + path + ":KEY");
}

std::vector<Input> matchInputs(ArrayRef<tcc_parameter> parameters, ArrayRef<std::string> options) {
  std::vector<Input> inputs(parameters.size());
  std::vector<std::string> checkpoints;
  for (StringRef option : options) {
    StringRef name = option.split('=').first, value = option.split('=').second;
    const tcc_parameter *parameter =
        llvm::find_if(parameters, [&](const tcc_parameter &p) { return name == p.name; });
    bool isKnown = parameter != parameters.end();
    if (!isKnown && isCheckpoint(option) && (value.empty() || name.contains('/'))) {
      checkpoints.push_back(option.str());
      continue;
    }
    if (value.empty())
      failUsage("--in needs NAME=VALUE or FILE.safetensors, not '" + option + "'");
    if (!isKnown)
      failUsage("--in " + option + ": there is no parameter '" + name + "', only " +
                listNames(parameters));
    Input &input = inputs[parameter - parameters.begin()];
    if (!std::holds_alternative<std::monostate>(input))
      failUsage("--in gives '" + name + "' twice");
    input = parseValue(*parameter, value);
  }
  for (const std::string &path : checkpoints)
    takeFromCheckpoint(path, parameters, inputs);
  return inputs;
}

Argument loadNumber(const StoredTensor &stored, StringRef name) {
  Tensor tensor = stored.load(stored.encoding.type, name);
  if (tensor.elementCount() != 1)
    failData("'" + name + "' is a number, but '" + stored.file->getPath() + "' holds " +
             describeType(tensor));
  Scalar value = getElement(tensor, 0);
  if (value.type == DType::Bool)
    return value.integer != 0;
  return isFloat(value.type) ? Argument(value.real) : Argument(value.integer);
}

void drawMissing(const Function &function, ArrayRef<tcc_parameter> parameters, uint64_t seed,
                 Arguments &arguments) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (arguments.values[i].kind != TCC_ARGUMENT_ABSENT || parameters[i].optional)
      continue;
    if (parameters[i].kind != TCC_PARAMETER_TENSOR)
      failUsage(Twine("'") + parameters[i].name + "' has no value; give it with --in " +
                parameters[i].name + "=...");
    try {
      arguments.memory.push_back(
          drawRandom(function.inferArgument(i, arguments.values), seed * parameters.size() + i));
    } catch (const Error &error) {
      if (error.status() != TCC_ERROR_ARGUMENT)
        throw;
      failUsage(Twine(error.what()) + "; bind its sizes with -D, or give it with --in " +
                parameters[i].name + "=FILE.npy");
    }
    arguments.values[i] = arguments.memory.back();
    arguments.drawn.emplace_back(parameters[i].name);
  }
}

} // namespace

Arguments gatherArguments(const Function &function, const Request &request) {
  ArrayRef<tcc_parameter> parameters(function.parameters().data(), function.parameters().size());
  std::vector<Input> inputs = matchInputs(parameters, request.inputs);

  Arguments arguments = {std::vector<Argument>(parameters.size())};
  std::map<std::string, DType> typeVariables;
  for (auto [parameter, input, value] : llvm::zip(parameters, inputs, arguments.values)) {
    if (const auto *number = std::get_if<Argument>(&input))
      value = *number;
    const auto *stored = std::get_if<StoredTensor>(&input);
    if (!stored)
      continue;
    if (parameter.kind == TCC_PARAMETER_SCALAR || parameter.kind == TCC_PARAMETER_CONSTANT) {
      value = loadNumber(*stored, parameter.name);
      continue;
    }
    // The first file of a type variable that -D leaves unbound gives it its type.
    DType type = parameter.dtype >= 0 ? DType(parameter.dtype) : stored->encoding.type;
    if (parameter.type_variable)
      type = typeVariables.try_emplace(parameter.type_variable, type).first->second;
    if (request.needsData())
      value = arguments.memory.emplace_back(stored->load(type, parameter.name));
    else
      value = TensorView(nullptr, type, stored->shape, Device::cpu());
  }
  if (request.needsData())
    drawMissing(function, parameters, request.seed, arguments);
  return arguments;
}

Arguments Arguments::on(Device device) const {
  Arguments moved = *this;
  for (Argument &value : moved.values) {
    if (value.kind != TCC_ARGUMENT_TENSOR)
      continue;
    if (TensorView host = value.tensor; device.isCuda()) {
      moved.memory.emplace_back(host.type(), host.extents(), device).copyFrom(host.data);
      value = moved.memory.back();
    }
    value.tensor.device = device;
  }
  return moved;
}

} // namespace tcc::tool
