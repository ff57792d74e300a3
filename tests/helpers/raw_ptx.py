"""Small kernels written in PTX, and ways to run one in the emulator and on a GPU."""

import ctypes

import numpy as np
from cuda.bindings import driver
from numba import cuda

from numbagemm import emulator
from numbagemm.runtime.status import checked

TEMPLATE = """
.version 8.4
.target sm_90a
.address_size 64
.visible .entry kernel(.param .u64 array, .param .align 64 .b8 map[128])
{
    .shared .align 1024 .b8 tile[4096];
    .shared .align 8 .b64 mbar;
    .reg .pred p<6>; .reg .b16 h<6>; .reg .b32 r<6>, thread; .reg .b64 d<6>, data, own, map_at;
    mov.u32 thread, %tid.x;
    ld.param.u64 data, [array];
    mad.wide.u32 own, thread, 64, data;
    mov.b64 map_at, map;
    cvta.param.u64 map_at, map_at;
    BODY
    ret;
}"""


def emulated(body, data, threads=32, tensor_map=lambda address: bytes(128), **options):
    """`data` after one block has run `body`. `own` points to 64 bytes of it for each thread."""
    data = data.copy()
    arguments = np.uint64(data.ctypes.data).tobytes() + tensor_map(data.ctypes.data)
    program = emulator.load(TEMPLATE.replace("BODY", body))
    emulator.launch(program, (1, 1, 1), (threads, 1, 1), arguments, [data.reshape(-1).view(np.uint8)], **options)
    return data


def on_the_gpu(body, data, threads=32, tensor_map=lambda address: bytes(128)):
    data = cuda.to_device(data)
    address = data.device_ctypes_pointer.value
    module = checked(driver.cuModuleLoadData(TEMPLATE.replace("BODY", body).encode() + b"\0"))
    arguments = [ctypes.create_string_buffer(each) for each in (np.uint64(address).tobytes(), tensor_map(address))]
    pointers = np.array([ctypes.addressof(each) for each in arguments])
    kernel = checked(driver.cuModuleGetFunction(module, b"kernel"))
    checked(driver.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, 0, pointers.ctypes.data, 0))
    result = data.copy_to_host()
    checked(driver.cuModuleUnload(module))
    return result


def applied(run, opcode, types, columns):
    """The results of one instruction, a thread for each. `types` are those of its result and operands."""
    data = np.zeros((len(columns[0]), 8), np.uint64)
    names, lines = [], []
    for i, type in enumerate(types):
        bits = 8 * dtype_of(type).itemsize
        names.append(f"p{i}" if type == "pred" else f"{dict(zip((8, 16, 32, 64), 'hhrd', strict=True))[bits]}{i}")
        if i:
            data[:, i] = np.asarray(columns[i - 1], dtype_of(type)).view(f"u{bits // 8}")
            lines.append(f"ld.b64 d{i}, [own+{8 * i}]; cvt.u32.u64 r{i}, d{i}; cvt.u16.u64 h{i}, d{i};")
            lines.append(f"setp.ne.b64 p{i}, d{i}, 0;")
    lines.append(f"{opcode} {', '.join(names)};")
    bits = 8 * dtype_of(types[0]).itemsize
    lines.append("selp.b16 h0, 1, 0, p0; st.b8 [own], h0;" if types[0] == "pred" else f"st.b{bits} [own], {names[0]};")
    return run("\n".join(lines), data, len(data)).view(dtype_of(types[0]))[:, 0]


def dtype_of(type):
    return emulator.numbers.TYPES[type]
