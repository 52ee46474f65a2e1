// float64 on a GPU.

// NVIDIA's own is not exact at powers of two, whose logarithms users round.
double $log2(double x) {
    int exponent;
    double mantissa = frexp(x, &exponent);
    int low = mantissa < M_SQRT1_2;
    return log2(low ? 2 * mantissa : mantissa) + (exponent - low);
}
