"""A GPU for machines that have none: tensors whose device is "cuda", and whose numbers live on the CPU.

torch takes its CUDA paths, with CUDA's autocast rules, and mixing devices is an error. Values and gradients
are real. Times, memory and CUDA's own kernels are not emulated.

`install` changes torch for good. Call it in a process of its own, before mmengine is imported.
"""

import ctypes
import re
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

waits = Counter()  # by "file:line", the times that the host would have waited for the GPU
launches = Counter()  # under "all", the operations that would have run on it
float64_sources = Counter()  # by "file:line", the float64 tensors first made on it, which Apple's MPS refuses

EXIT_UNSUPPORTED = 77  # for a process to tell its test to skip
NEEDS_VALUES = {
    "_local_scalar_dense",
    "_unique2",
    "bincount",
    "equal",
    "masked_select",
    "nonzero",
    "unique_dim",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
TRANSFERS = {"to", "_to_copy", "copy_"}
# CUDA sums these in float32. The CPU's half-precision kernels are missing, slow or coarser.
SUMS_IN_FLOAT32 = ("addmm", "bmm", "convolution", "grid_sampler_2d", "mm")
CALLERS = {"vit_backbone", "mmdet", "mmengine", "optim"}


class Unsupported(RuntimeError):
    """This build of torch cannot be made to believe in a GPU."""


class GPUTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        layout = dict(strides=host.stride(), storage_offset=host.storage_offset(), dtype=host.dtype)
        return cls._make_wrapper_subclass(cls, host.shape, device="cuda:0", **layout)

    def __init__(self, host):
        self.host = host

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    # torch implements the rest outside its dispatcher, on storage that a wrapper lacks.
    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self):
        raise TypeError("A tensor on a GPU has no numpy view. Call .cpu() first.")

    def __format__(self, spec):
        return self.detach().cpu().__format__(spec)

    def __repr__(self):
        return f"{self.host} on the emulated GPU"

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return GPUTensor(self.host.clone()).requires_grad_(self.requires_grad)


class Factories(TorchDispatchMode):
    """Catches the operations that name a device and have no tensor on it yet."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


def on_gpu(value):
    return isinstance(value, GPUTensor)


def tensors_in(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def caller():
    frame = sys._getframe()
    while frame := frame.f_back:
        path = Path(frame.f_code.co_filename)
        if CALLERS.intersection(path.parts) and path.parent.name != "tests":
            return f"{path.parent.name}/{path.name}:{frame.f_lineno}"
    return "the test"


def dispatch(op, args, kwargs):
    name, inputs = op.overloadpacket.__name__, tensors_in((args, kwargs))
    from_gpu = any(map(on_gpu, inputs))
    if kwargs.get("device") is not None:
        to_gpu = torch.device(kwargs["device"]).type == "cuda"
    else:
        to_gpu = on_gpu(args[0]) if name == "copy_" else from_gpu
    if not (from_gpu or to_gpu):
        return op(*args, **kwargs)

    if from_gpu and name not in TRANSFERS and kwargs.get("device") is None:
        refuse_host_tensors(name, args, inputs)
    if would_wait(name, args, kwargs, to_gpu):
        waits[caller()] += 1
    if not op.is_view:
        launches["all"] += 1

    host_args, host_kwargs = pytree.tree_map_only(GPUTensor, lambda x: x.host, (args, kwargs))
    if kwargs.get("device") is not None:
        host_kwargs["device"] = torch.device("cpu")
    result = compute(op, name, host_args, host_kwargs)
    if not to_gpu:
        return result
    if has_float64(tensors_in(result)) and not has_float64(filter(on_gpu, inputs)):
        float64_sources[caller()] += 1
    if torch.Tag.inplace_view in op.tags:  # such as squeeze_, whose new shape the wrapper must take
        return return_and_correct_aliasing(op, args, kwargs, GPUTensor(result))
    return pytree.tree_map_only(torch.Tensor, lambda host: rewrap(op, host, inputs), result)


def rewrap(op, host, inputs):
    """An operation that writes in place returns the very tensor that it was given."""
    for given in inputs if op._schema.is_mutable else ():
        if on_gpu(given) and given.host is host:
            return given
    return GPUTensor(host)


def has_float64(tensors):
    return any(x.dtype == torch.float64 for x in tensors)


def refuse_host_tensors(name, args, inputs):
    """CUDA takes scalars from the host, and indices into a tensor of its own."""
    if name == "_has_compatible_shallow_copy_type":  # how a module asks whether it can move in place
        return
    indices = {id(index) for index in args[1]} if name in INDEXING and on_gpu(args[0]) else ()
    if any(x.ndim and not on_gpu(x) and id(x) not in indices for x in inputs):
        raise RuntimeError(f"Expected all tensors to be on the same device: {name} was given cuda:0 and cpu.")


def would_wait(name, args, kwargs, to_gpu):
    if name in TRANSFERS:
        source = args[1] if name == "copy_" else args[0]
        asynchronous = kwargs.get("non_blocking") or (name == "copy_" and any(args[2:]))
        return on_gpu(source) != to_gpu and not asynchronous
    if name in INDEXING:  # a mask is counted, and an index on the host is copied
        return any(index.dtype == torch.bool or not on_gpu(index) for index in tensors_in(args[1]))
    return name in NEEDS_VALUES


def compute(op, name, args, kwargs):
    """The CPU's kernel, where it takes what CUDA's does."""

    def converted(change, tree):
        return pytree.tree_map_only(torch.Tensor, change, tree)

    dtypes = {x.dtype for x in tensors_in(args)}
    if name.removesuffix("_backward") in SUMS_IN_FLOAT32 and dtypes in ({torch.half}, {torch.bfloat16}):
        return converted(lambda x: x.to(args[0].dtype), op(*converted(torch.Tensor.float, args), **kwargs))
    if name.endswith("softmax") and name.startswith("_") and args[2:] == (True,):  # half in, float32 out
        return op(args[0].float(), args[1], False)
    if name.endswith("softmax_backward_data"):
        gradient, output, axis, input_dtype = args
        return op(gradient, output, axis, gradient.dtype).to(input_dtype)
    if name == "native_group_norm_backward":  # autograd has laid out its arguments for CUDA
        args = converted(torch.Tensor.contiguous, args)
    return op(*args, **kwargs)


def answer_for_the_driver():
    answers = {
        "cuda.is_available": True,
        "cuda.is_bf16_supported": True,
        "cuda.get_device_capability": (8, 0),
        "cuda.device_count": 1,
        "cuda.get_device_name": "emulated GPU",
        "cuda.is_current_stream_capturing": False,
        "accelerator.is_available": False,  # or loaders would pin memory, and optimisers ask for streams
        "__config__.show": "",
    }
    for name in ("current_device", "memory_allocated", "max_memory_allocated"):
        answers[f"cuda.{name}"] = 0
    for name in ("_lazy_init", "empty_cache", "reset_peak_memory_stats", "synchronize"):
        answers[f"cuda.{name}"] = None
    answers |= {"accelerator.current_accelerator": None, "backends.cudnn.version": 0}
    for name, answer in answers.items():
        mock.patch(f"torch.{name}", lambda *_, answer=answer, **__: answer).start()


def load_through_the_host(load):
    def loading(file, map_location=None, *args, **kwargs):
        to_gpu = "cuda" in str(map_location)
        content = load(file, "cpu" if to_gpu else map_location, *args, **kwargs)
        return pytree.tree_map_only(torch.Tensor, GPUTensor, content) if to_gpu else content

    return loading


@ctypes.CFUNCTYPE(ctypes.c_bool)
def always_true():
    return True


hook_methods = (ctypes.c_void_p * 128)()  # more than the C++ class has. It must outlive every backward pass.


def claim_a_context():
    """Autograd asks a C++ object whether each GPU has a context, which fails with no driver.

    Python cannot reach that object, so it is given a copy of its table of virtual methods, with one changed.
    torch's own header says which.
    """
    root = Path(torch.__file__).parent
    try:
        header = (root / "include/ATen/detail/AcceleratorHooksInterface.h").read_text()
        methods = re.findall(r"^\s*virtual [^(]*?(\w+)\(", header, re.MULTILINE)
        slot = methods.index("hasPrimaryContext") + 1  # a virtual destructor takes two
        get_hooks = ctypes.CDLL(root / "lib/libtorch_cpu.so")["_ZN2at6detail12getCUDAHooksEv"]
    except (OSError, ValueError, AttributeError) as error:
        raise Unsupported(
            f"torch {torch.__version__} has no CUDA hooks of the known form: {error}"
        ) from error
    get_hooks.restype = ctypes.c_void_p
    table = ctypes.c_void_p.from_address(get_hooks())  # an object starts with the address of its methods
    preamble = 2  # the words before the first method, which describe the class
    offset = preamble * ctypes.sizeof(ctypes.c_void_p)
    ctypes.memmove(hook_methods, table.value - offset, ctypes.sizeof(hook_methods))
    hook_methods[preamble + slot] = ctypes.cast(always_true, ctypes.c_void_p)
    table.value = ctypes.addressof(hook_methods) + offset


def install():
    """Raises Unsupported, with the reason, where it cannot work."""
    if torch.cuda.is_available():
        raise Unsupported("this machine has a real GPU: run tools/check_gpu.py")
    if not torch.backends.cuda.is_built():
        raise Unsupported(
            f"torch {torch.__version__} is built without CUDA, and so without its autocast rules"
        )
    if not hasattr(torch._C, "_ensureCUDADeviceGuardSet"):
        raise Unsupported(f"torch {torch.__version__} cannot enter a CUDA device without a driver")
    for library in ("torch._dynamo", "torchvision"):  # each would ask the driver about a GPU that it saw
        __import__(library)

    torch._C._ensureCUDADeviceGuardSet()
    claim_a_context()
    torch.autograd.set_multithreading_enabled(False)  # a device's own thread would lack the dispatch mode
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=...) then goes through `to`
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # .data cannot change its class
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.inference_mode = lambda mode=True: torch.no_grad() if mode else torch.enable_grad()
    torch.load = load_through_the_host(torch.load)
    answer_for_the_driver()
    Factories().__enter__()

    try:
        x = torch.ones(2, device="cuda", requires_grad=True)
        (x * x).sum().backward()
    except RuntimeError as error:
        raise Unsupported(f"autograd in torch {torch.__version__} needs a driver: {error}") from error
