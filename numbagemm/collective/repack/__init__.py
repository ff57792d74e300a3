"""Copies of operands as tensor cores take them: aligned; K-major, as they transpose only 16 bits; real; in pieces."""

import math
from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.dtypes import BFLOAT16, COMPLEX128, INT8
from ...core.launch import Launch, Pointer, Workspace
from ...core.problem import Operand, Problem
from ...core.tensor_map import TMA_ALIGNMENT
from ...core.views import dense
from ...jit import int32
from ...tensors.strided import Rows, in_real_units, strided
from ...tensors.tma import L2_LINE, tma_fault
from ..pieces import PIECES, SLICE
from .copies import SIDE, Floats, Narrow, Pieces, Repack, RepackParams

MOST_GROWTH = 2  # of an operand, from its padding and its pieces


def repacked(problem: Problem, multiple: int = 1) -> tuple[Problem, tuple[Launch, ...]]:
    """The product that tensor cores compute, and the launches that make its operands.

    The rows of an 8-bit or TF32 operand are then a `multiple` of bytes long. If the product is complex, only its sizes
    and its operands become real.
    """
    if not (problem.in_bytes or problem.is_wide):
        return problem, ()
    operands, launches, k, double = [], [], problem.k, 1 + problem.is_complex
    padding = -k % max(multiple // _real_size(problem), 1) if problem.in_bytes or problem.in_tf32 else 0
    length = PIECES * (k + -k % SLICE) if problem.in_pieces else k + padding
    for operand, rows in (problem.a, problem.m), (problem.b.transposed, problem.n):
        if operand.dtype == COMPLEX128 and (operand.row_stride == 1 or rows == 1):
            operand = replace(in_real_units(operand), row_stride=1)  # whose real rows lie evenly already
        elif problem.in_pieces or problem.is_complex or _is_unfit(operand, problem, rows, padding):
            operand, launch = _copy(operand, problem, double * rows, k, length)
            launches.append(launch)
        operands.append(operand)
    a, b = operands[0], operands[1].transposed
    return replace(
        problem, a=a, b=b, m=double * problem.m, n=double * problem.n, k=length, complex_as_real=problem.is_complex
    ), tuple(launches)


def realigned(problem: Problem) -> tuple[Problem, tuple[Launch, ...]]:
    """The same for 16-bit operands that TMA cannot address. Tensor cores take either order, so each keeps its own.

    But a grouped `a` must be K-major, as a group starts at any row, and a box only on 16 bytes.
    """
    operands, launches, k = [], [], problem.k
    for x, rows, any_order in (problem.a, problem.m, not problem.offsets), (problem.b.transposed, problem.n, True):
        suits_across = any_order and not tma_fault(x.transposed, problem.batch, k, rows)
        if rows * k * problem.batch_count and tma_fault(x, problem.batch, rows, k) and not suits_across:
            across = any_order and (k == 1 or (abs(x.row_stride) < abs(x.col_stride) and rows > 1))
            lines, count, length = (x.transposed, k, rows) if across else (x, rows, k)
            copy, launch = _copy(lines, problem, count, length, length)
            x = copy.transposed if across else copy
            launches.append(launch)
        operands.append(x)
    return replace(problem, a=operands[0], b=operands[1].transposed), tuple(launches)


def _real_size(problem: Problem) -> int:
    return dtypes.real(problem.a.dtype).itemsize


def _is_unfit(operand: Operand, problem: Problem, rows: int, padding: int) -> bool:
    return bool(problem.k * problem.batch_count and (padding or tma_fault(operand, problem.batch, rows, problem.k)))


def _copy(operand: Operand, problem: Problem, rows: int, width: int, length: int) -> tuple[Operand, Launch]:
    """With `rows` real rows of `length` numbers, each made from `width` of the operand's."""
    program, source = _program(operand, problem, rows)
    dtype = BFLOAT16 if problem.in_pieces else dtypes.real(operand.dtype)
    size = max(length, 1) * dtype.itemsize
    in_lines = size > L2_LINE and size + -size % L2_LINE <= MOST_GROWTH * width * _real_size(problem)
    pitch = size + -size % (L2_LINE if in_lines else TMA_ALIGNMENT)

    own = tuple(extent if stride else 1 for extent, stride in zip(problem.batch, operand.batch_strides, strict=True))
    *steps, row_stride, _ = (stride // dtype.itemsize for stride in dense((*own, rows, pitch), INT8).strides)
    strides = tuple(step * (extent > 1) for extent, step in zip(own, steps, strict=True))
    copy, words = Operand(f"{operand.name} repacked", dtype, strides, row_stride, 1), pitch // program.unit.itemsize
    sizes = tuple(map(int32, own)), int32(rows), int32(width), int32(words)
    return copy, Launch(
        program,
        (RepackParams(strided(source), Pointer(copy.name, program.unit), *sizes),),
        blocks=math.prod(own) * -(-rows // SIDE) * -(-words // program.written),
        workspace=Workspace(copy.name, math.prod(own) * rows * pitch, _purpose(problem)),
    )


def _purpose(problem: Problem) -> str:
    if problem.in_halves:
        return "to be aligned"
    return "in bfloat16 pieces" if problem.in_pieces else "to be real" if problem.is_complex else "to be K-major"


def _program(operand: Operand, problem: Problem, rows: int) -> tuple[Repack, Operand]:
    """And the operand as it reads it."""
    if problem.in_halves:
        return Narrow(np.dtype(np.uint32), 2), replace(operand, dtype=BFLOAT16)
    if not problem.in_bytes:
        source, kind = in_real_units(operand), Pieces if problem.in_pieces else Floats
        return kind(source.dtype, Rows(problem.is_complex)), source
    transposes = abs(operand.row_stride) < abs(operand.col_stride) and rows > 1
    lines, length = (operand.transposed, rows) if transposes else (operand, problem.k)
    by_words = lines.aligned and lines.col_stride == 1
    by_words &= not any(size % 4 for size in (*lines.batch_strides, lines.row_stride, length))
    return Narrow(np.dtype(np.uint32), 1, transposes, by_words), replace(lines, dtype=INT8)
