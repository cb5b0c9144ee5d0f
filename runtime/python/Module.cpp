// tcc._core, as _core.pyi declares it.

#include "Containers.h"
#include "PythonFunction.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <unistd.h>

using namespace nanobind::literals;

namespace tcc::python {
namespace {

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
             const std::optional<std::vector<int64_t>> &strides, uintptr_t address,
             std::optional<int> gpu) {
            std::optional<DType> type = parseDType(dtype);
            if (!type)
              throw Error(TCC_ERROR_ARGUMENT, "TX has no type '" + dtype + "'");
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            new (self) Spec{{reinterpret_cast<void *>(address), *type, shape,
                             strides.value_or(std::vector<int64_t>()),
                             gpu ? Device::cuda(*gpu) : Device::cpu()}};
          },
          "dtype"_a, "shape"_a, "strides"_a = nb::none(), "address"_a = 0, "gpu"_a = nb::none())
      .def_prop_ro("dtype", [](const Spec &self) { return nameOf(self.view.type()); })
      .def_prop_ro("shape", [](const Spec &self) { return toTuple(self.view.extents()); })
      .def_prop_ro("strides",
                   [](const Spec &self) {
                     return toTuple({self.view.strides, size_t(self.view.rank)});
                   })
      .def("__reduce__",
           [](nb::handle self) {
             const TensorView &view = nb::cast<const Spec &>(self).view;
             const bool onGpu = view.device.kind == TCC_DEVICE_CUDA;
             return nb::make_tuple(
                 self.type(), nb::make_tuple(self.attr("dtype"), self.attr("shape"),
                                             self.attr("strides"), uintptr_t(view.data),
                                             onGpu ? nb::cast(view.device.index) : nb::none()));
           })
      .def("__repr__", [](nb::handle self) {
        return nb::str("Spec({!r}, {})").format(self.attr("dtype"), self.attr("shape"));
      });
}

/// Python runs the handlers of signals on its first thread only. What one raises stays set.
int32_t runSignalHandlers(void *) {
  if (gettid() != getpid())
    return 0;
  nb::gil_scoped_acquire locked;
  return PyErr_CheckSignals();
}

/// For errors that come from no function, such as a `Spec`'s.
void translateError(const std::exception_ptr &thrown, void *) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error &error) {
    nb::object exception =
        nb::module_::import_("tcc._errors")
            .attr("make_error")("", nb::tuple(), int(error.status()), nb::bytes(error.what()));
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

void construct(PythonFunction *self, const nb::bytes &source, const nb::bytes &name,
               const Options &options, bool simulates, const nb::callable &makeError) {
  std::string text(source.c_str(), source.size()), file(name.c_str(), name.size());
  Function function = PythonFunction::raising(makeError, [&] {
    nb::gil_scoped_release unlocked;
    return Function::fromSource(text, options, file);
  });
  function.setCancelCheck(runSignalHandlers);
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
  nb::enum_<tcc_pass>(module, "Pass")
      .value("whole", TCC_PASS_WHOLE)
      .value("forward", TCC_PASS_FORWARD)
      .value("backward", TCC_PASS_BACKWARD);
  nb::enum_<tcc_output>(module, "Output")
      .value("cuda", TCC_OUTPUT_CUDA)
      .value("ptx", TCC_OUTPUT_PTX)
      .value("graph", TCC_OUTPUT_IR_GRAPH)
      .value("fused", TCC_OUTPUT_IR_FUSED)
      .value("scheduled", TCC_OUTPUT_IR_SCHEDULED)
      .value("kernel", TCC_OUTPUT_IR_KERNEL)
      .value("explain", TCC_OUTPUT_EXPLAIN)
      .value("explain_json", TCC_OUTPUT_EXPLAIN_JSON)
      .value("estimate", TCC_OUTPUT_ESTIMATE)
      .value("shapes", TCC_OUTPUT_SHAPES)
      .value("tuning", TCC_OUTPUT_TUNING);
  nb::class_<Options>(module, "Options")
      .def(nb::init<std::string, std::string, std::vector<std::string>, std::vector<std::string>,
                    bool, bool, tcc_matmul, std::string, std::string, bool>(),
           "entry"_a, "arch"_a, "defines"_a, "schedule"_a, "tf32"_a, "specialize"_a, "matmul"_a,
           "export_name"_a, "tuning"_a, "tune"_a)
      .def_rw("import_paths", &Options::importPaths)
      .def_rw("grad", &Options::grad)
      .def_rw("grad_pass", &Options::gradPass);

  using Self = const PythonFunction &;
  nb::class_<PythonFunction>(module, "Function")
      .def("__init__", construct, "source"_a, "name"_a, "options"_a, "simulates"_a, "make_error"_a)
      .def("_call", &PythonFunction::call)
      .def("_consume", &PythonFunction::consume)
      .def("_name", [](Self self) { return self.function.name(); })
      .def("_imports", [](Self self) { return self.function.imports(); })
      .def("_parameters", listParameters)
      .def("_counters",
           [](Self self) {
             auto [compiles, hits, nvrtcCompiles, diskHits] = self.function.counters();
             return nb::make_tuple(compiles, hits, nvrtcCompiles, diskHits);
           })
      .def("_check",
           [](Self self) {
             self.inspect({}, {},
                          [](const Function &function, auto &, auto &) { function.check(); });
           })
      .def("_written",
           [](Self self, const nb::tuple &args, const nb::dict &kwargs) {
             return self.inspect(args, kwargs, [](const Function &function, auto &given, auto &) {
               std::vector<std::string> names;
               for (size_t position : function.written(given))
                 names.emplace_back(given[position].path
                                        ? given[position].path
                                        : function.parameters().data()[position].name);
               return names;
             });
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
      .def("_assemble",
           [](Self self, const nb::tuple &args, const nb::list &results) {
             return assembleResults(self.inspect(args, {},
                                                 [](auto &function, auto &arguments, auto &) {
                                                   return function.returned(arguments);
                                                 }),
                                    results,
                                    std::any_of(args.begin(), args.end(), [](nb::handle x) {
                                      return getContainerKind(x) != TCC_ARGUMENT_ABSENT;
                                    }));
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
  nanobind::register_exception_translator(tcc::python::translateError);
  module.attr("version") = tcc_version();
  tcc::python::defineSpec(module);
  tcc::python::defineFunction(module);
}
