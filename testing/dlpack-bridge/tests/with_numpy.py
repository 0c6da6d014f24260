"""DLPack between NumPy and the shared library that $DLPACK_BRIDGE names."""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
import unittest
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_uint8, c_void_p, py_object

import numpy as np

TYPES = ["float32", "float64", "float16", "int8", "int32", "int64", "uint8", "uint32", "bool"]
CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
# By whether the tensor is of the legacy kind. A capsule keeps only the name's address.
NAMES = {False: b"dltensor_versioned", True: b"dltensor"}
USED = {False: b"used_dltensor_versioned", True: b"used_dltensor"}

bridge = ctypes.CDLL(os.environ["DLPACK_BRIDGE"])
api = ctypes.pythonapi
SIZES = POINTER(c_size_t)
for function, result, arguments in [
    (bridge.bridge_error, c_char_p, []),
    (bridge.bridge_live_bytes, c_size_t, []),
    (bridge.bridge_export, c_void_p, [c_uint8, c_uint8, SIZES, c_size_t, c_bool, SIZES]),
    (bridge.bridge_import, c_void_p, [c_void_p, c_bool]),
    (bridge.bridge_copy, c_void_p, [c_void_p, SIZES]),
    (bridge.bridge_number, c_bool, [c_void_p]),
    (bridge.bridge_drop, None, [c_void_p]),
    (api.PyCapsule_New, py_object, [c_void_p, c_char_p, c_void_p]),
    (api.PyCapsule_GetPointer, c_void_p, [py_object, c_char_p]),
    (api.PyCapsule_SetName, ctypes.c_int, [py_object, c_char_p]),
]:
    function.restype, function.argtypes = result, arguments


class Refused(Exception):
    """An error from the library."""


def checked(outcome):
    if not outcome:
        raise Refused(bridge.bridge_error().decode())
    return outcome


class Producer:
    """Offers one managed tensor to `np.from_dlpack`."""

    def __init__(self, managed, legacy=False):
        self.capsule = api.PyCapsule_New(checked(managed), NAMES[legacy], None)

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return (1, 0)


def exported(name, shape, legacy=False):
    """An array over one of our tensors, and where that tensor's elements were."""
    dtype, address = np.dtype(name), c_size_t()
    sizes = (c_size_t * 8)(*shape)
    managed = bridge.bridge_export(
        CODES[dtype.kind], 8 * dtype.itemsize, sizes, len(shape), legacy, address
    )
    return np.from_dlpack(Producer(managed, legacy)), address.value


def take(array, legacy=False):
    capsule = array.__dlpack__(max_version=None if legacy else (1, 0))
    managed = api.PyCapsule_GetPointer(capsule, NAMES[legacy])
    api.PyCapsule_SetName(capsule, USED[legacy])
    return checked(bridge.bridge_import(managed, legacy))


@contextlib.contextmanager
def imported(array, legacy=False):
    handle = take(array, legacy)
    try:
        yield handle
    finally:
        bridge.bridge_drop(handle)


def seen(handle):
    """What our view of an import holds, and where it starts."""
    address = c_size_t()
    return np.from_dlpack(Producer(bridge.bridge_copy(handle, address))), address.value


def counting(name, shape):
    return (np.arange(np.prod(shape, dtype=int)) % 100).astype(name).reshape(shape)


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


WINDOWS = {
    "packed": lambda a: a,
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[1:, ::2, 1::3],
    "reversed": lambda a: a[::-1, :, ::-2],
    "column": lambda a: a[:, 2, 3],
    "new axes": lambda a: a[None, 1:2, None, ::-1],
    "no axes": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, 2:2],
}


class Exports(unittest.TestCase):
    def test_every_type_and_shape_arrives_in_place_and_is_freed(self):
        shapes = [(), (1,), (7,), (3, 50), (2, 0, 3), (2, 1, 3, 1, 2, 1, 2, 2)]
        for name, shape, legacy in itertools.product(TYPES, shapes, [False, True]):
            with self.subTest(name=name, shape=shape, legacy=legacy):
                array, address = exported(name, shape, legacy)
                same(array, counting(name, shape))
                if array.size:
                    self.assertEqual(array.ctypes.data, address)
                self.assertEqual(bridge.bridge_live_bytes(), array.nbytes)
                del array
                self.assertEqual(bridge.bridge_live_bytes(), 0)

    def test_numpy_may_write_and_the_tensor_is_what_changes(self):
        array, address = exported("int32", (2, 3))
        array[1] = -1
        self.assertEqual(list((ctypes.c_int32 * 6).from_address(address)), [0, 1, 2, -1, -1, -1])

    def test_the_last_view_frees_the_tensor_on_its_own_thread(self):
        held = [exported("float64", (4, 4))[0][::-2, 1]]
        same(held[0], np.array([13.0, 5.0]))
        self.assertEqual(bridge.bridge_live_bytes(), 128)
        thread = threading.Thread(target=held.clear)
        thread.start()
        thread.join()
        self.assertEqual(bridge.bridge_live_bytes(), 0)


class Imports(unittest.TestCase):
    @contextlib.contextmanager
    def released(self, array):
        """NumPy holds one reference to an array for each export that has not been deleted."""
        before = sys.getrefcount(array)
        yield
        self.assertEqual(sys.getrefcount(array), before)
        self.assertEqual(bridge.bridge_live_bytes(), 0)

    def test_every_type_and_window_is_viewed_in_place_and_released(self):
        for name, window, legacy in itertools.product(TYPES, WINDOWS, [False, True]):
            array = WINDOWS[window](counting(name, (3, 4, 5)))
            with (
                self.subTest(name=name, window=window, legacy=legacy),
                self.released(array),
                imported(array, legacy) as handle,
            ):
                self.assertEqual(bridge.bridge_live_bytes(), 0)
                copy, address = seen(handle)
                same(copy, array)
                del copy
                if array.size:
                    self.assertEqual(address, array.ctypes.data)

    def test_a_write_lands_on_the_window_and_nowhere_else(self):
        for name, window in itertools.product(TYPES, WINDOWS):
            with self.subTest(name=name, window=window):
                ours, theirs = np.ones((3, 4, 5), name), np.ones((3, 4, 5), name)
                with imported(WINDOWS[window](ours)) as handle:
                    checked(bridge.bridge_number(handle))
                target = WINDOWS[window](theirs)
                target[...] = counting(name, target.shape)
                same(ours, theirs)

    def test_the_import_alone_keeps_the_array(self):
        array = counting("float32", (1000,))
        handle, alive = take(array), weakref.ref(array)
        del array
        self.assertIsNotNone(alive())
        same(seen(handle)[0], counting("float32", (1000,)))
        bridge.bridge_drop(handle)
        self.assertIsNone(alive())

    def test_what_must_not_be_written_can_still_be_read(self):
        strided = np.lib.stride_tricks.as_strided
        frozen = np.arange(4.0)
        frozen.flags.writeable = False
        for array, legacy, why in [
            (frozen, False, "read-only"),
            (np.arange(4.0), True, "read-only"),
            (np.broadcast_to(np.arange(4) > 1, (3, 4)), False, "read-only"),
            (strided(np.arange(4.0), (3, 4), (0, 8)), False, "reach an element twice"),
            (strided(np.arange(4.0), (3, 2), (8, 8)), False, "reach an element twice"),
        ]:
            before = array.copy()
            with self.subTest(why=why), imported(array, legacy) as handle:
                with self.assertRaisesRegex(Refused, why):
                    checked(bridge.bridge_number(handle))
                same(seen(handle)[0], before)

    def test_a_refused_array_is_released(self):
        unaligned = np.zeros(17, "uint8")[1:].view("float32")
        for array, why in [
            (np.zeros(2, "int16"), "cannot hold int16"),
            (np.zeros(2, "uint64"), "cannot hold uint64"),
            (np.zeros(2, "complex64"), "cannot hold complex64"),
            (np.zeros((1,) * 9), "has 9 axes"),
            (unaligned, "not aligned for f32"),
        ]:
            for legacy in [False, True]:
                with self.released(array), self.assertRaisesRegex(Refused, why):
                    take(array, legacy)

    def test_bools_are_checked_each_time_they_are_viewed(self):
        raw = np.array([0, 1, 1], "uint8")
        with imported(raw.view("bool")) as handle:
            same(seen(handle)[0], np.array([False, True, True]))
            raw[2] = 7
            with self.assertRaisesRegex(Refused, "a bool is the byte 7"):
                seen(handle)


if __name__ == "__main__":
    unittest.main()
