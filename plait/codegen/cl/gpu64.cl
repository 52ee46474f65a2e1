// float64 on a GPU.

// NVIDIA's own is not exact at powers of two, whose logarithms users round.
double $log2(double x) {
    int exponent;
    double mantissa = frexp(x, &exponent);
    int low = mantissa < M_SQRT1_2;
    return log2(low ? 2 * mantissa : mantissa) + (exponent - low);
}

// The compiler folds the reciprocal, and one correction by the remainder gives the rounded quotient (Markstein's theorem).
// It may be wrong in the last place near the ends of the range, and loses infinities and the sign of zero.
double $corrected_quotient(double a, double b) {
    double reciprocal = 1 / b, rough = a * reciprocal;
    return fma(fma(rough, -b, a), reciprocal, rough);
}

double $divide_by_constant(double a, double b) {
    return (uint)(as_ulong(a) >> 32) * 2 - 0x20000000 < 0xc0000000 ? $corrected_quotient(a, b) : a / b;
}

// With |b| >= 1 nothing overflows, and a tiny quotient rounds to zero whatever its last place. That needs no branch.
double $divide_for_rounding(double a, double b) {
    double quotient = $corrected_quotient(a, b);
    return fabs(quotient) > 0 ? quotient : a * (1 / b);
}
