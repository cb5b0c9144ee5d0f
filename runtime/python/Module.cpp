// tcc._core: a call from Python, as one call of libtccrt. It matches keywords to parameters, views
// the arrays, and asks their library for a stream and for memory. The GIL is released around
// everything that may compile.

#include "Arrays.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

using namespace nanobind::literals;

namespace tcc::python {
namespace {

/// The arguments and results of one call.
struct Operands {
  std::vector<Argument> arguments;
  std::vector<TensorView> results;
  /// The arrays among the arguments, and those given as `out=`.
  nb::list inputs, outputs;
  std::vector<nb::object> owners;
  /// The first array, whose library and device serve the call.
  nb::handle first, framework;
  Device device;
};

class PythonFunction {
public:
  PythonFunction(Function compiled, Device host, nb::callable makeError)
      : function(std::move(compiled)), host(host), makeError(std::move(makeError)) {
    for (const tcc_parameter &parameter : function.parameters())
      positions[parameter.name] = positions.size();
  }

  nb::object call(const nb::args &args, const nb::kwargs &kwargs) const;

  /// Returns `use(function, arguments, results)`, for a call that is not to be run.
  template <typename Use>
  auto inspect(const nb::tuple &args, const nb::dict &kwargs, Use use) const {
    return raising(makeError, [&] {
      Operands operands = bind(args, kwargs);
      nb::gil_scoped_release unlocked;
      return use(function, operands.arguments, operands.results);
    });
  }

  /// Calls `body`, and raises what `makeError` makes of its errors.
  template <typename Body>
  static auto raising(const nb::callable &makeError, Body body) -> decltype(body()) {
    try {
      return body();
    } catch (const Error &error) {
      std::string_view text = error.what();
      nb::object exception = makeError(int(error.status()), nb::bytes(text.data(), text.size()));
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
      throw nb::python_error();
    }
  }

  const Function function;

private:
  Operands bind(const nb::tuple &args, const nb::dict &kwargs) const;
  Argument toArgument(nb::handle value, size_t position, Operands &operands) const;
  std::optional<TensorView> toView(nb::handle value, Operands &operands) const;
  void bindResults(nb::handle out, Operands &operands) const;
  void run(Operands &operands) const;
  [[noreturn]] void refuse(const std::string &problem) const {
    throw Error(TCC_ERROR_ARGUMENT, "'" + function.name() + "' " + problem);
  }

  /// What runs arrays that are in host memory.
  Device host;
  nb::callable makeError;
  nb::dict positions;
};

std::string typeName(nb::handle value) { return nb::inst_name(value).c_str(); }

std::optional<TensorView> PythonFunction::toView(nb::handle value, Operands &operands) const {
  const ArrayType *type = ArrayType::of(value);
  if (!type)
    return std::nullopt;
  auto [view, owner] = type->view(value);
  operands.owners.push_back(std::move(owner));
  if (view.device.kind == TCC_DEVICE_CPU)
    view.device = host;
  if (!operands.first) {
    operands.first = value;
    operands.framework = type->getFramework();
    operands.device = view.device;
  } else if (!operands.framework.is(type->getFramework())) {
    refuse("was given a " + typeName(operands.first) + " and a " + typeName(value) +
           ", but a call's arrays must be of one library; its from_dlpack converts with no copy");
  }
  return view;
}

Argument PythonFunction::toArgument(nb::handle value, size_t position, Operands &operands) const {
  if (value.is_none())
    return {};
  if (PyBool_Check(value.ptr()))
    return value.ptr() == Py_True;
  if (PyFloat_Check(value.ptr()))
    return PyFloat_AsDouble(value.ptr());
  auto refuseAs = [&](const std::string &given) {
    refuse("was given " + given + " for '" + function.parameters().data()[position].name + "'");
  };
  if (PyLong_Check(value.ptr())) {
    int64_t integer = 0;
    if (!nb::try_cast(value, integer))
      refuseAs("an integer of more than 64 bits");
    return integer;
  }
  if (std::optional<TensorView> view = toView(value, operands)) {
    operands.inputs.append(value);
    return *view;
  }
  nb::object number = nb::module_::import_("tcc._frameworks").attr("as_number")(value);
  if (number.is_none())
    refuseAs("a " + typeName(value) + ", which is neither an array nor a number,");
  return toArgument(number, position, operands);
}

void PythonFunction::bindResults(nb::handle out, Operands &operands) const {
  if (nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out))
    operands.outputs.extend(out);
  else
    operands.outputs.append(out);
  if (operands.outputs.size() == 0)
    refuse("was given no arrays for 'out'");
  for (nb::handle output : operands.outputs) {
    std::optional<TensorView> view = toView(output, operands);
    if (!view)
      refuse("was given a " + typeName(output) + " for 'out', which takes arrays");
    operands.results.push_back(*view);
  }
}

Operands PythonFunction::bind(const nb::tuple &args, const nb::dict &kwargs) const {
  size_t count = function.parameters().size();
  if (args.size() > count)
    refuse("was given " + std::to_string(args.size()) + " arguments, but takes " +
           std::to_string(count));
  Operands operands;
  operands.arguments.resize(count);
  for (size_t position = 0; position < args.size(); ++position)
    operands.arguments[position] = toArgument(args[position], position, operands);

  nb::handle out;
  for (auto [key, value] : kwargs) {
    std::string name = nb::str(key).c_str();
    if (positions.contains(key)) {
      auto position = nb::cast<size_t>(positions[key]);
      if (position < args.size())
        refuse("was given '" + name + "' twice");
      operands.arguments[position] = toArgument(value, position, operands);
    } else if (name == "out") {
      out = value;
    } else {
      refuse("has no parameter '" + name + "'");
    }
  }
  if (out && !out.is_none())
    bindResults(out, operands);
  return operands;
}

void PythonFunction::run(Operands &operands) const {
  if (!operands.first)
    operands.framework = nb::object(nb::module_::import_("tcc._frameworks").attr("NUMPY"));
  nb::handle framework = operands.framework, like = operands.first ? operands.first : Py_None;
  bool onGpu = operands.device.isCuda();
  auto stream = nb::cast<std::optional<uintptr_t>>(framework.attr("begin")(
      operands.inputs, operands.outputs, onGpu ? operands.device.index : -1));

  std::vector<TensorView> missing;
  Workspace workspace;
  {
    nb::gil_scoped_release unlocked;
    if (operands.results.empty())
      missing = function.results(operands.arguments);
    if (onGpu)
      workspace.bytes = function.prepare(operands.arguments, operands.results);
  }

  auto allocate = [&](DType type, Span<int64_t> shape) {
    return framework.attr("empty")(like, toTuple(shape), int(type));
  };
  for (const TensorView &result : missing) {
    nb::object array = allocate(result.type(), result.extents());
    operands.results.push_back(toView(array, operands).value());
    operands.outputs.append(array);
  }
  if (workspace.bytes != 0)
    workspace.data = toView(allocate(DType::U8, {int64_t(workspace.bytes)}), operands).value().data;

  nb::gil_scoped_release unlocked;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows a stream by its address.
  function.run(operands.arguments, operands.results, reinterpret_cast<void *>(stream.value_or(0)),
               workspace);
  if (onGpu && !stream)
    operands.device.synchronize();
}

nb::object PythonFunction::call(const nb::args &args, const nb::kwargs &kwargs) const {
  return raising(makeError, [&]() -> nb::object {
    Operands operands = bind(args, kwargs);
    run(operands);
    if (operands.outputs.size() == 1)
      return operands.outputs[0];
    return nb::tuple(operands.outputs);
  });
}

nb::object toNumber(const tcc_argument &argument) {
  if (argument.kind == TCC_ARGUMENT_REAL)
    return nb::float_(argument.real);
  if (argument.kind == TCC_ARGUMENT_INTEGER)
    return nb::int_(argument.integer);
  return argument.kind == TCC_ARGUMENT_BOOL ? nb::cast(argument.integer != 0) : nb::none();
}

void defineSpec(nb::module_ &module) {
  nb::class_<Spec>(module, "Spec",
                   "A tensor by its type, shape and strides (in elements). It can stand for an "
                   "array wherever nothing is run.")
      .def(
          "__init__",
          [](Spec *self, const std::string &dtype, const std::vector<int64_t> &shape,
             const std::optional<std::vector<int64_t>> &strides, uintptr_t address) {
            std::optional<DType> type = parseDType(dtype);
            if (!type)
              throw nb::value_error(("TX has no type '" + dtype + "'").c_str());
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            new (self) Spec{{reinterpret_cast<void *>(address), *type, shape,
                             strides.value_or(std::vector<int64_t>()), Device::cpu()}};
          },
          "dtype"_a, "shape"_a, "strides"_a = nb::none(), "address"_a = 0)
      .def_prop_ro("dtype", [](const Spec &self) { return nameOf(self.view.type()); })
      .def_prop_ro("shape", [](const Spec &self) { return toTuple(self.view.extents()); })
      .def("__repr__", [](nb::handle self) {
        return nb::str("Spec({!r}, {})").format(self.attr("dtype"), self.attr("shape"));
      });
}

void construct(PythonFunction *self, const nb::bytes &source, const nb::bytes &name,
               const Options &options, bool simulates, const nb::callable &makeError) {
  std::string text(source.c_str(), source.size()), file(name.c_str(), name.size());
  Function function = PythonFunction::raising(makeError, [&] {
    nb::gil_scoped_release unlocked;
    return Function::fromSource(text, options, file);
  });
  new (self) PythonFunction(function, simulates ? Device::sim() : Device::cpu(), makeError);
}

nb::list listParameters(const PythonFunction &self) {
  nb::list parameters;
  for (const tcc_parameter &parameter : self.function.parameters())
    parameters.append(nb::make_tuple(parameter.name, int(parameter.kind), parameter.optional != 0,
                                     toNumber(self.function.defaultOf(parameters.size()))));
  return parameters;
}

void defineFunction(nb::module_ &module) {
  nb::enum_<tcc_matmul>(module, "Matmul")
      .value("auto", TCC_MATMUL_AUTO)
      .value("tcc", TCC_MATMUL_TCC)
      .value("cublas", TCC_MATMUL_CUBLAS);
  nb::enum_<tcc_output>(module, "Output")
      .value("cuda", TCC_OUTPUT_CUDA)
      .value("ptx", TCC_OUTPUT_PTX)
      .value("graph", TCC_OUTPUT_IR_GRAPH)
      .value("fused", TCC_OUTPUT_IR_FUSED)
      .value("scheduled", TCC_OUTPUT_IR_SCHEDULED)
      .value("kernel", TCC_OUTPUT_IR_KERNEL)
      .value("explain", TCC_OUTPUT_EXPLAIN)
      .value("explain_json", TCC_OUTPUT_EXPLAIN_JSON)
      .value("shapes", TCC_OUTPUT_SHAPES);
  nb::class_<Options>(module, "Options")
      .def(nb::init<std::string, std::string, std::vector<std::string>, std::vector<std::string>,
                    bool, bool, tcc_matmul>(),
           "entry"_a, "arch"_a, "defines"_a, "schedule"_a, "tf32"_a, "specialize"_a, "matmul"_a);

  using Self = const PythonFunction &;
  nb::class_<PythonFunction>(module, "Function")
      .def("__init__", construct, "source"_a, "name"_a, "options"_a, "simulates"_a, "make_error"_a)
      .def("__call__", &PythonFunction::call)
      .def("_name", [](Self self) { return self.function.name(); })
      .def("_parameters", listParameters)
      .def("_counters",
           [](Self self) {
             auto [compiles, hits, nvrtcCompiles, diskHits] = self.function.counters();
             return nb::make_tuple(compiles, hits, nvrtcCompiles, diskHits);
           })
      .def("_results",
           [](Self self, const nb::tuple &args, const nb::dict &kwargs) {
             return self.inspect(args, kwargs, [](auto &function, auto &arguments, auto &) {
               std::vector<Spec> specs;
               for (const TensorView &result : function.results(arguments))
                 specs.push_back({result});
               return specs;
             });
           })
      .def("_prepare",
           [](Self self, const nb::tuple &args, const nb::dict &kwargs) {
             return self.inspect(args, kwargs, [](auto &function, auto &arguments, auto &results) {
               return function.prepare(arguments, results);
             });
           })
      .def("_emit",
           [](Self self, tcc_output output, const nb::tuple &args, const nb::dict &kwargs) {
             return self.inspect(args, kwargs, [&](auto &function, auto &arguments, auto &results) {
               return function.emit(output, arguments, results);
             });
           });
}

} // namespace
} // namespace tcc::python

NB_MODULE(_core, module) { // NOLINT: the macro takes its parameter by value.
  // Frameworks keep functions and types until the process ends.
  nanobind::set_leak_warnings(false);
  module.attr("version") = tcc_version();
  tcc::python::defineSpec(module);
  tcc::python::defineFunction(module);
}
