"""Makes ExecuTorch 1.7 check an input's shape as earlier releases do, by its total size alone.

Release 1.7 also checks each axis against its upper bound, if the `shape_dynamism` field of the serialized input tensor
is DYNAMIC_BOUND at the time of the call. That release fails to load a DYNAMIC_UNBOUND tensor, so this module changes
the field in memory after loading. From then on, only the per-axis check reads the field.
"""

from __future__ import annotations

import ctypes

from flatbuffers import number_types
from flatbuffers.table import Table

# Field indices and enumerators in program.fbs. The wheel's generated readers would import PyTorch.
PROGRAM_EXECUTION_PLAN = 1
PLAN_VALUES = 2
PLAN_INPUTS = 3
EVALUE_VALUE = 1
TENSOR_SHAPE_DYNAMISM = 8
DYNAMIC_BOUND = 1
DYNAMIC_UNBOUND = 2


def get_field_offset(table: Table, field_index: int) -> int:
    """Returns the byte offset of the field from the start of `table`, or 0 if the field is absent."""
    # A vtable has a 4-byte header, and then a 2-byte entry per field.
    return int(table.Offset(4 + 2 * field_index))


def list_element_positions(table: Table, field_index: int) -> range:
    """Returns the byte position of each element of the vector at `field_index`, which has 4-byte elements."""
    offset = get_field_offset(table, field_index)
    return range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4) if offset else range(0)


def read_table(data: bytearray, reference_position: int) -> Table:
    """Returns the table to which the offset stored at `reference_position` points. Position 0 gives the root table."""
    return Table(data, Table(data, 0).Indirect(reference_position))


def remove_axis_bounds(program: bytes) -> None:
    """Modifies `program`, the buffer of the loaded methods, in place. Every input must be a tensor."""
    data = bytearray(program)
    for plan_position in list_element_positions(read_table(data, 0), PROGRAM_EXECUTION_PLAN):
        plan = read_table(data, plan_position)
        value_positions = list_element_positions(plan, PLAN_VALUES)
        for input_position in list_element_positions(plan, PLAN_INPUTS):
            value = read_table(data, value_positions[plan.Get(number_types.Int32Flags, input_position)])
            tensor = read_table(data, value.Pos + get_field_offset(value, EVALUE_VALUE))
            offset = get_field_offset(tensor, TENSOR_SHAPE_DYNAMISM)
            if offset and data[tensor.Pos + offset] == DYNAMIC_BOUND:
                data[tensor.Pos + offset] = DYNAMIC_UNBOUND
    ctypes.memmove(ctypes.c_char_p(program), bytes(data), len(data))
