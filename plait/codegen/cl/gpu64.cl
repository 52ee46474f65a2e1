// float64 on a GPU.

// NVIDIA's own is not exact at powers of two, whose logarithms users round.
double $log2(double x) {
    int exponent;
    double mantissa = frexp(x, &exponent);
    int low = mantissa < M_SQRT1_2;
    return log2(low ? 2 * mantissa : mantissa) + (exponent - low);
}

// The compiler folds the reciprocal, and one correction by the remainder gives the rounded quotient, as Markstein showed.
// `b` is of moderate size, and so must `a` be, or the remainder could overflow or lose bits.
double $divide_by_constant(double a, double b) {
    if ((uint)(as_ulong(a) >> 32) * 2 - 0x20000000 >= 0xc0000000)
        return a / b;
    double reciprocal = 1 / b, rough = a * reciprocal;
    return fma(fma(rough, -b, a), reciprocal, rough);
}
