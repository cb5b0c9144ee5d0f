// The entry function's parameters become the graph's buffers and symbols.

#include "Elaborator.h"
#include "Limits.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc::frontend {

static std::string describe(const TensorType &type) {
  return describe(type.type, Shape(type.shape.begin(), type.shape.end()));
}

/// Binds the entry's parameters, in the elaborator's current frame, from what is known of a call.
/// Each leaf of a container is bound as a parameter of its own, whose name is its path.
class EntryBinder {
public:
  EntryBinder(Elaborator &elaborator, const Bindings &bindings, const NumberUses &uses)
      : e(elaborator), b(e.b), sizes(b.graph.sizes), locals(e.frame().locals), bindings(bindings),
        uses(uses) {}

  void run() {
    for (const Part &part : bindings.parts)
      partsOf[StringRef(part.path).split('.').first].push_back(&part);
    Values defaults;
    for (const ParameterDecl &parameter : e.frame().function->parameters) {
      const Annotation annotation = e.readAnnotation(parameter.annotation);
      for (const Annotation &leaf : e.findLeaves(annotation))
        for (const Expression *dim : leaf.dims)
          for (StringRef name : e.unknownsIn(*dim))
            written.insert(name);
      if (partsOf.count(parameter.name)) {
        addLeaves(parameter, annotation);
        defaults.resize(parameters.size());
        continue;
      }
      parameters.push_back(parameter);
      annotations.push_back(annotation);
      defaults.push_back(parameter.defaultValue ? e.evaluate(*parameter.defaultValue) : Value());
    }
    unsigned buffer = 0;
    for (unsigned i = 0; i < parameters.size(); ++i) {
      buffers.push_back(buffer);
      e.moveTo(parameters[i].location);
      if (isConstant(i, defaults[i]))
        bindConstant(i, defaults[i]);
      else
        ++buffer;
    }
    buffers.push_back(buffer);
    forEachBuffer(&EntryBinder::bindTypeAndBatch);
    bindSymbols();
    forEachBuffer(&EntryBinder::addInput);
    for (const ParameterDecl &parameter : e.frame().function->parameters)
      if (partsOf.count(parameter.name))
        bindContainer(parameter);
  }

private:
  Value assembleContainer(const ParameterDecl &parameter, const Annotation &annotation,
                          function_ref<Value(const Part &)> makeLeaf, Elaborator::ItemMap map) {
    e.moveTo(parameter.location);
    const bool isDeclared = annotation.kind == Annotation::Container;
    return e.mapItems(annotation,
                      assemble(b, parameter.name, partsOf[parameter.name],
                               isDeclared ? std::optional(annotation.container) : std::nullopt,
                               makeLeaf),
                      parameter.name, map);
  }

  /// Finds the annotation of each leaf in a container that holds only their numbers.
  void addLeaves(const ParameterDecl &parameter, const Annotation &annotation) {
    auto number = [&](const Part &part) {
      if (part.kind == Part::None)
        return Value();
      if (++leaves > MaxLeaves)
        fail("the arguments have too many leaves: the limit is 65,536");
      parameters.push_back({ParameterDecl::Ordinary, part.path, parameter.location});
      annotations.emplace_back();
      return Value(int64_t(parameters.size() - 1));
    };
    assembleContainer(parameter, annotation, number,
                      [&](const Annotation &declared, const Value &item, const Twine &path) {
                        if (const auto *i = item.getIf<int64_t>())
                          annotations[*i] = declared;
                        else if (declared.kind != Annotation::Anything && !item.isNone())
                          fail("'" + path + "' is not declared as a container, but is given one");
                        return item;
                      });
  }

  void bindContainer(const ParameterDecl &parameter) {
    auto take = [&](const Part &part) {
      Value value = locals.lookup(part.path);
      locals.erase(part.path);
      return value;
    };
    locals[parameter.name] = assembleContainer(
        parameter, e.readAnnotation(parameter.annotation), take,
        [](const Annotation &, const Value &item, const Twine &) { return item; });
  }

  bool isLeaf(unsigned i) const { return isLeafPath(parameters[i].name); }
  const TensorType *argument(unsigned i) const {
    auto found = bindings.tensors.find(parameters[i].name);
    return found == bindings.tensors.end() ? nullptr : &found->second;
  }
  /// The argument, if its sizes count.
  const TensorType *sized(unsigned i) const {
    return bindings.ignoreTensorSizes ? nullptr : argument(i);
  }
  std::string what(unsigned i) const {
    return (isLeaf(i) ? "the leaf '" : "the parameter '") + parameters[i].name.str() + "'";
  }

  void forEachBuffer(void (EntryBinder::*step)(unsigned)) {
    for (unsigned i = 0; i < parameters.size(); ++i)
      if (buffers[i] != buffers[i + 1]) {
        e.moveTo(parameters[i].location);
        (this->*step)(i);
      }
  }

  bool isConstant(unsigned i, const Value &defaultValue) const {
    Annotation::Kind kind = annotations[i].kind;
    if (kind == Annotation::Anything || isLeaf(i))
      return !argument(i);
    // `bias: f32[N] = None` is an optional tensor, but only a call can leave it out.
    if (kind == Annotation::Tensor)
      return parameters[i].defaultValue && defaultValue.isNone() && !argument(i) &&
             !bindings.tensors.empty();
    return kind != Annotation::Scalar;
  }

  void bindConstant(unsigned i, const Value &defaultValue) {
    StringRef name = parameters[i].name;
    Annotation &annotation = annotations[i];
    auto given = bindings.constants.find(name);
    if (given == bindings.constants.end() && !parameters[i].defaultValue) {
      if (annotation.kind == Annotation::Container)
        fail(what(i) + " has no argument, so its items are not known",
             "give --in " + name + "=FILE.safetensors, or --in " + name + "." +
                 (annotation.container == Sequence::Dict ? "KEY" : "0") + "=FILE.npy and so on");
      if (annotation.kind == Annotation::Anything)
        fail(what(i) + " has no type and no argument",
             "declare it, as in '" + name + ": f32[M, N]', or give --in " + name + "=FILE.npy");
      fail(what(i) + " is a compile-time constant, and has no value",
           "give -D " + name + "=..., or a default");
    }
    Value value = given == bindings.constants.end() ? defaultValue : given->second;
    if (const auto varying = bindings.varying.find(name); varying != bindings.varying.end())
      value =
          b.varyings.addArgument(varying->second, name, given->second, uses.at(varying->second));
    if (annotation.kind == Annotation::Tensor && !value.isNone())
      failKind(b, value, what(i), "a tensor");
    locals[name] = e.checkScalar(annotation, value, what(i));
    annotation = {};
  }

  /// A run-time size that the user's program does not name.
  Expr addHiddenSymbol(std::string name, unsigned i, unsigned axis,
                       std::optional<int64_t> example) {
    while (!written.insert(name).second)
      name += '_';
    sizes.symbols.push_back({name, buffers[i], axis});
    if (example)
      sizes.examples[name] = *example;
    return Expr::symbol(name);
  }

  void bindTypeAndBatch(unsigned i) {
    Annotation &annotation = annotations[i];
    const TensorType *given = argument(i);
    if (annotation.kind != Annotation::Tensor && annotation.kind != Annotation::Anything && given)
      fail(what(i) + " is a scalar, but its argument is " + describe(*given));
    if (annotation.kind != Annotation::Tensor)
      return;
    if (!annotation.type)
      annotation.type = bindTypeVariable(annotation.typeVariable);
    size_t rank = annotation.dims.size();
    if (given && given->type != annotation.type)
      fail(what(i) + " holds " + nameOf(*annotation.type) + ", but its argument is " +
               describe(*given),
           annotation.typeVariable.empty()
               ? ""
               : "all parameters of type '" + annotation.typeVariable + "' must agree");
    if (given &&
        (annotation.takesMoreAxes() ? given->shape.size() < rank : given->shape.size() != rank))
      fail(what(i) + " has " + (annotation.takesMoreAxes() ? "at least " : "") +
           counted(rank, "axis", "axes") + ", but its argument is " + describe(*given));
    if (annotation.hasEllipsis && !e.frame().batch)
      bindBatch(i);
  }

  DType bindTypeVariable(StringRef name) {
    if (auto known = locals.find(name); known != locals.end())
      return toType(b, known->second, "'" + name + "'");
    std::optional<DType> type;
    if (auto defined = bindings.types.find(name); defined != bindings.types.end())
      type = defined->second;
    for (unsigned i = 0; i < parameters.size() && !type; ++i)
      if (annotations[i].typeVariable == name && argument(i))
        type = argument(i)->type;
    locals[name] = type.value_or(DType::F32);
    return type.value_or(DType::F32);
  }

  void bindBatch(unsigned first) {
    std::optional<ArrayRef<int64_t>> extents = bindings.batch;
    bool isSized = extents.has_value();
    for (unsigned i = first; i < parameters.size() && !extents; ++i)
      if (annotations[i].hasEllipsis && argument(i)) {
        ArrayRef<int64_t> shape = argument(i)->shape;
        extents = shape.drop_back(std::min(shape.size(), annotations[i].dims.size()));
        isSized = sized(i);
      }
    size_t rank = extents ? extents->size() : 1;
    checkRank(rank);
    Shape &batch = e.frame().batch.emplace();
    for (unsigned axis = 0; axis < rank; ++axis)
      batch.push_back(addHiddenSymbol("batch" + std::to_string(axis), first, axis,
                                      isSized ? std::optional((*extents)[axis]) : std::nullopt));
  }

  /// Takes the examples of symbols from every argument, since the parameter that binds one at run
  /// time may have no argument here.
  void findExamples() {
    std::vector<Annotation> given = annotations;
    for (unsigned i = 0; i < parameters.size(); ++i)
      if (!sized(i))
        given[i] = {};
    llvm::StringMap<Value> before = locals;
    for (const auto &[name, value] : bindings.sizes)
      if (written.count(name) && locals.try_emplace(name, value).second)
        examples[name] = value;
    while (std::optional<Equation> equation = e.findEquation(given)) {
      const auto &shape = sized(equation->parameter)->shape;
      int64_t extent = shape[shape.size() - given[equation->parameter].dims.size() + equation->dim];
      Expr solution = floorDiv(extent - equation->offset, equation->factor);
      int64_t value = std::max<int64_t>(solution.getOffset(), 0);
      locals[equation->symbol] = examples[equation->symbol.str()] = value;
    }
    locals = std::move(before);
  }

  void bindSymbols() {
    findExamples();
    do {
      std::optional<Equation> equation;
      while ((equation = e.findEquation(annotations)) && equation->offset == 0) {
        const Annotation &annotation = annotations[equation->parameter];
        unsigned axis =
            equation->dim +
            (annotation.hasEllipsis ? e.frame().batch->size() : countOwnAxes(equation->parameter));
        std::string name = equation->symbol.str();
        sizes.symbols.push_back(
            {name, buffers[equation->parameter], axis, false, equation->factor});
        if (auto example = examples.find(name); example != examples.end())
          sizes.examples.insert(*example);
        locals[name] = Expr::symbol(name);
      }
    } while (fixOneSymbol());
  }

  /// Makes a constant of a symbol that no argument can bind at run time, if there is one.
  bool fixOneSymbol() {
    const Expression *unsolved = nullptr;
    for (const Annotation &annotation : annotations)
      for (const Expression *dim : annotation.dims)
        for (StringRef name : e.unknownsIn(*dim)) {
          unsolved = unsolved ? unsolved : dim;
          if (auto example = examples.find(name); example != examples.end()) {
            locals[name] = example->second;
            return true;
          }
        }
    if (!unsolved)
      return false;
    StringRef name = e.unknownsIn(*unsolved)[0];
    fail(unsolved->location, "no argument's shape gives '" + name + "': it never stands alone",
         "give -D " + name + "=..., or add the parameter '" + name + ": int'");
  }

  /// How many of the argument's first axes its annotation says nothing of.
  size_t countOwnAxes(unsigned i) const {
    const Annotation &annotation = annotations[i];
    return annotation.kind == Annotation::Anything || annotation.ownsBatch
               ? argument(i)->shape.size() - annotation.dims.size()
               : 0;
  }

  /// An extent of 1 stays 1, so that it broadcasts. Equal extents of leaves share a symbol, so that
  /// a model has a few symbols and guards, and not thousands.
  Shape shapeOfOwnAxes(unsigned i) {
    Shape shape;
    for (unsigned axis = 0; axis < countOwnAxes(i); ++axis) {
      const int64_t extent = argument(i)->shape[axis];
      const bool shares = isLeaf(i) && sized(i);
      if (extent == 1 || (shares && e.fixesLeaves)) {
        shape.push_back(extent);
      } else if (shares && extentsOfLeaves.contains(extent)) {
        shape.push_back(extentsOfLeaves[extent]);
      } else {
        std::string name = parameters[i].name.str() + "_size" + std::to_string(axis);
        if (isLeaf(i))
          std::replace_if(name.begin(), name.end(), std::not_fn(llvm::isAlnum), '_');
        shape.push_back(
            addHiddenSymbol(name, i, axis, sized(i) ? std::optional(extent) : std::nullopt));
        b.sizes.anonymous.insert(sizes.symbols.back().name);
        if (shares)
          extentsOfLeaves[extent] = shape.back();
      }
    }
    return shape;
  }

  void checkArgument(unsigned i, const Shape &shape) {
    const TensorType &given = *argument(i);
    auto refuse = [&](const Twine &why) {
      fail(what(i) + " is " + describe(given.type, shape) + ", but its argument is " +
           describe(given) + ": " + why);
    };
    if (shape.size() != given.shape.size())
      refuse("'...' stands for " + counted(e.frame().batch->size(), "axis", "axes"));
    for (unsigned axis = 0; axis < shape.size() && sized(i); ++axis) {
      if (b.sizes.example(shape[axis]).value_or(given.shape[axis]) == given.shape[axis])
        continue;
      auto solved = llvm::find_if(sizes.symbols, [&](const Symbol &symbol) {
        return symbol.buffer == buffers[i] && symbol.axis == axis && symbol.divisor != 1 &&
               !bindings.sizes.count(symbol.name);
      });
      refuse("axis " + Twine(axis) + " must be " +
             (solved == sizes.symbols.end()
                  ? b.sizes.describe(shape[axis])
                  : "a multiple of " + b.sizes.describe(solved->divisor)));
    }
  }

  void addInput(unsigned i) {
    const Annotation &annotation = annotations[i];
    std::string name = parameters[i].name.str();
    if (locals.count(name))
      fail("'" + name + "' is both a run-time parameter and part of a type",
           "a parameter that gives a size is declared as 'int'");
    if (annotation.kind == Annotation::Scalar) {
      DType type = *annotation.type, weak = isFloat(type) ? DType::F64 : DType::I64;
      NodeId input = b.input(Buffer::dense(name, Buffer::ScalarInput, type, {}));
      // Weak integers are i64s, which cannot hold it.
      if (type == DType::U64) {
        locals[name] = Tensor{input, type};
        return;
      }
      if (annotation.isPythonFloat)
        b.pythonFloats.push_back(b[input].buffer);
      locals[name] =
          Tensor{b.cast(input, weak), weak,
                 type == DType::F64                           ? Tensor::FromF64Scalars
                 : isFloat(type) && !annotation.isPythonFloat ? Tensor::FromRoundedScalars
                                                              : Tensor::FromScalars};
      return;
    }
    bool isDeclared = annotation.kind == Annotation::Tensor;
    DType type = isDeclared ? *annotation.type : argument(i)->type;
    Shape shape = shapeOfOwnAxes(i);
    if (isDeclared)
      shape.append(e.evaluateShape(annotation));
    if (argument(i))
      checkArgument(i, shape);
    b.checkShape(shape);
    locals[name] = Tensor{b.input(Buffer::dense(name, Buffer::Input, type, shape)), type};
  }

  Elaborator &e;
  GraphBuilder &b;
  Sizes &sizes;
  llvm::StringMap<Value> &locals;
  std::vector<ParameterDecl> parameters;
  const Bindings &bindings;
  const NumberUses &uses;
  std::vector<Annotation> annotations;
  /// For each parameter and one more: how many buffers come before it.
  std::vector<unsigned> buffers;
  /// The names that stand in the annotations, or are taken by hidden symbols.
  llvm::StringSet<> written;
  SizeValues examples;
  /// By the name of their parameter.
  llvm::StringMap<std::vector<const Part *>> partsOf;
  size_t leaves = 0;
  std::map<int64_t, Expr> extentsOfLeaves;
};

std::vector<Parameter> Elaborator::describeParameters(const Function &entry,
                                                      llvm::StringSet<> &symbols, bool &hasBatch) {
  b.location = {};
  enter(entry);
  std::vector<Parameter> parameters;
  for (const ParameterDecl &declared : entry.parameters) {
    if (declared.gathers())
      fail(declared.location, "the entry cannot have a '*' parameter", "name each one");
    Annotation annotation = readAnnotation(declared.annotation);
    Parameter::Kind kind = annotation.kind == Annotation::Anything    ? Parameter::Any
                           : annotation.kind == Annotation::Tensor    ? Parameter::Tensor
                           : annotation.kind == Annotation::Scalar    ? Parameter::RuntimeScalar
                           : annotation.kind == Annotation::Container ? Parameter::Container
                                                                      : Parameter::Constant;
    Parameter parameter{declared.name.str(), kind, annotation.type, annotation.typeVariable.str()};
    if (annotation.kind == Annotation::Int || annotation.kind == Annotation::Bool)
      parameter.type = annotation.kind == Annotation::Int ? DType::I64 : DType::Bool;
    const SmallVector<Annotation, 1> leaves = findLeaves(annotation);
    auto isLikeFirst = [&](const Annotation &leaf) {
      return leaf.kind == Annotation::Tensor && leaf.type == leaves[0].type &&
             leaf.typeVariable == leaves[0].typeVariable;
    };
    if (kind == Parameter::Container && llvm::all_of(leaves, isLikeFirst)) {
      parameter.type = leaves[0].type;
      parameter.typeVariable = leaves[0].typeVariable;
    }
    if (declared.defaultValue) {
      Value value = evaluate(*declared.defaultValue);
      const std::string what = "the default of '" + parameter.name + "'";
      if (kind == Parameter::Tensor ? !value.isNone() : value.is<Tensor>())
        failKind(b, value, what, kind == Parameter::Tensor ? "None" : "a compile-time value");
      parameter.defaultValue = checkScalar(annotation, value, what).getNumber();
      parameter.hasDefault = kind != Parameter::RuntimeScalar || parameter.defaultValue;
    }
    parameters.push_back(std::move(parameter));
    hasBatch |= annotation.hasEllipsis;
    for (const Annotation &leaf : leaves)
      for (const Expression *dim : leaf.dims)
        for (StringRef name : unknownsIn(*dim))
          symbols.insert(name);
  }
  for (const ParameterDecl &declared : entry.parameters)
    symbols.erase(declared.name);
  return parameters;
}

void Elaborator::bindEntry(const Bindings &bindings, const NumberUses &uses) {
  EntryBinder(*this, bindings, uses).run();
}

} // namespace tcc::frontend
