"""Structs of arrays and scalars that kernels share through one pointer.

Numba passes a named tuple field by field in every call, which is slow to compile and to run once
there are dozens of arrays. A `Struct` is a block of 8-byte words that kernels read as attributes.

This uses Numba's private array and typing helpers. With 40 arrays and five nested calls, a struct
compiles, and is passed from Python, about seven times faster than a named tuple.
"""

import inspect
import struct
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from askwood.jit.intrinsics import INT64

_SCALAR_TYPES = {int: types.int64, bool: types.int64, float: types.float64}


class _Field(NamedTuple):
    numba_type: Any
    offset: int  # in words
    dtype: np.dtype | None  # None unless the field is an array


class PendingWord:
    """The value of an int field that is only known after its struct is built, and 0 until then."""

    def __init__(self) -> None:
        self.fields: list[tuple[Struct, str]] = []

    def fill(self, value: int) -> None:
        for instance, name in self.fields:
            instance._words.view(np.int64)[instance._fields[name].offset] = value
            setattr(instance, name, value)


class Struct:
    """Base class of structs. Annotate fields as int, bool, float, a struct or a `jit.arrays` type.

    Kernels may assign to any field that is not an array. Python attributes keep their initial
    values, and an omitted scalar is initialized to zero.
    """

    _numba_type_: ClassVar[StructType]
    _fields: ClassVar[dict[str, _Field]]
    _pack_format: ClassVar[str]  # one character per word

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = StructType(cls)
        cls._fields = {}
        cls._pack_format = ""
        for name, annotation in inspect.get_annotations(cls).items():
            offset = len(cls._pack_format)
            if get_args(annotation):  # an array is stored as its address and then its shape
                array_type = get_args(annotation)[1]
                cls._fields[name] = _Field(array_type, offset, as_dtype(array_type.dtype))
                cls._pack_format += "q" * (1 + array_type.ndim)
            else:
                numba_type = _SCALAR_TYPES.get(annotation) or annotation._numba_type_
                cls._fields[name] = _Field(numba_type, offset, None)
                cls._pack_format += "d" if annotation is float else "q"

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)  # also keeps the arrays alive
        words: list[float] = []
        for name, (numba_type, _, dtype) in self._fields.items():
            if dtype is None:
                value = values.get(name, 0)
                if type(value) is PendingWord:
                    value.fields.append((self, name))
                    value = 0
                words.append(value.address if isinstance(value, Struct) else value)
                continue
            array = values[name]
            if (
                array.dtype != dtype
                or array.ndim != numba_type.ndim
                or not array.flags.c_contiguous
            ):
                raise TypeError(
                    f"{type(self).__name__}.{name} must be a C-contiguous "
                    f"{numba_type.ndim}-dimensional array of {dtype}."
                )
            words += array.ctypes.data, *array.shape
        self._words = np.frombuffer(bytearray(struct.pack(self._pack_format, *words)))
        self.address: int = self._words.ctypes.data


class StructType(types.Type):
    """The Numba type of one `Struct` subclass."""

    def __init__(self, instance_class: type[Struct]) -> None:
        self.instance_class = instance_class
        # Numba compares types by name, so the name must be unique across modules.
        super().__init__(f"{instance_class.__module__}.{instance_class.__qualname__}")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, INT64.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        field = struct_type.instance_class._fields.get(name)
        return field.numba_type if field else None


@unbox(StructType)
def _unbox_struct(struct_type: StructType, instance: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(instance, "address")
    pointer = unboxer.builder.bitcast(unboxer.pyapi.long_as_voidptr(address), INT64.as_pointer())
    unboxer.pyapi.decref(address)
    return NativeValue(pointer)


def _get_word_pointer(builder: Any, words: Any, offset: int, value_type: Any) -> Any:
    return builder.bitcast(builder.gep(words, [INT64(offset)]), value_type.as_pointer())


@lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, struct_type: StructType, words: Any, name: str) -> Any:
    numba_type, offset, dtype = struct_type.instance_class._fields[name]
    if dtype is None:
        value_type = context.get_value_type(numba_type)
        return builder.load(_get_word_pointer(builder, words, offset, value_type))
    array = context.make_array(numba_type)(context, builder)
    data = builder.load(_get_word_pointer(builder, words, offset, array.data.type))
    shape = [
        builder.load(_get_word_pointer(builder, words, offset + 1 + axis, INT64))
        for axis in range(numba_type.ndim)
    ]
    for load in (data, *shape):  # lets LLVM hoist these loads out of loops
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    strides = [INT64(dtype.itemsize)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    return populate_array(array, data, shape, strides, strides[-1], meminfo=None)._getvalue()


@lower_setattr_generic(StructType)
def _store_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = signature.args[0].instance_class._fields[name]
    value = context.cast(builder, args[1], signature.args[1], field.numba_type)
    builder.store(value, _get_word_pointer(builder, args[0], field.offset, value.type))
