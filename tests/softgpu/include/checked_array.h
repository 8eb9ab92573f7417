// CuPy's array for kernels, with each index checked against its own axis.
#pragma once

template <class T, int N, bool CONTIGUOUS, bool SMALL> struct CheckedArray : CArray<T, N, CONTIGUOUS, SMALL> {
  static_assert(CONTIGUOUS, "the launcher must make arrays contiguous");
  using Plain = CArray<T, N, CONTIGUOUS, SMALL>;
  CheckedArray() = default;
  CheckedArray(const Plain& array) : Plain(array) {}

  // A call, since a branch here would keep g++ from fusing a multiply with its add.
  ptrdiff_t checked(ptrdiff_t index, int axis) { return softgpu_checked(index, this->shape()[axis]); }
  T& operator[](ptrdiff_t index) { return Plain::operator[](checked(index, 0)); }
  template <class Tuple> T& _indexing(const Tuple& indices) {
    int axis = 0;
    std::apply([&](auto... index) { (checked(index, axis++), ...); }, indices);
    return Plain::_indexing(indices);
  }
  auto _slicing(ptrdiff_t index) {
    return CheckedArray<T, N - 1, CONTIGUOUS, SMALL>(Plain::_slicing(checked(index, 0)));
  }
};
