// What fast_math allows on a GPU: the hardware's own approximations, whose error OpenCL leaves open.

$T $divide_fast($T a, $T b) {
    return native_divide(a, b);
}

$T $sqrt_fast($T x) {
    return native_sqrt(x);
}

$T $exp_fast($T x) {
    return native_exp(x);
}

$T $exp2_fast($T x) {
    return native_exp2(x);
}

$T $log_fast($T x) {
    return native_log(x);
}

$T $log2_fast($T x) {
    return native_log2(x);
}

$T $log10_fast($T x) {
    return native_log10(x);
}

$T $sin_fast($T x) {
    return native_sin(x);
}

$T $cos_fast($T x) {
    return native_cos(x);
}
