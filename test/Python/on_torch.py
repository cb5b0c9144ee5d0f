"""What the tests with PyTorch share. They run on the GPU if there is one."""

import torch

import tcc.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Where there is no GPU, the generated kernels run in the simulator.
HOST = {"device": "sim"}
# Each test is to translate its graphs, whatever has run before.
torch._functorch.config.enable_autograd_cache = False


def tx(parameters, *lines, **options):
    *statements, result = lines
    body = "".join(f"    {line}\n" for line in [*statements, f"return {result}"])
    return tcc.compile(f"def f({parameters}):\n{body}", **{**HOST, **options})


def assert_exact(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def count_kernels(function, *arguments):
    return function.cuda_source(*arguments).count("__global__")


def random(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape).to(DEVICE, dtype).requires_grad_(grad)


def compiled(function, reports, dynamic=False, may_fail=False, **options):
    def keep(report):
        # PyTorch would give the right result, and hide the fault.
        assert may_fail or "tcc failed" not in str(report)
        reports.append(report)

    options = {"report": keep, **HOST, **options}
    return torch.compile(function, backend="tcc", dynamic=dynamic, options=options)


def left_over(reports):
    return {left.operator.split(".")[1] for report in reports for left in report.left}
