// Instructions of NVIDIA's sm_80 and later that OpenCL C cannot ask for.

float $maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

float $minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Both are within 2 ulp over the whole range, and have no slow path to branch to.
float $divide_sum(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

float $sqrt_sum(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

float $from_half(ushort bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

ushort2 $to_half(float2 x) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x.s1), "f"(x.s0));
    return as_ushort2(bits);
}

ushort2 $to_bfloat(float2 x) {
    uint bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x.s1), "f"(x.s0));
    return as_ushort2(bits);
}

// Flushing denormals makes each of these two a single instruction.
float $flushed_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

float $flushed_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

float $exp_of_weight(float x) {
    return $flushed_exp2(x * M_LOG2E_F);
}

// The product's rounding error, and the denormals, are far below what float16 can show.
float $exp_half(float x) {
    return $exp_of_weight(x);
}

// 1 - 2 / (exp(2 x) + 1), which cancels near zero.
float $tanh_far_from_zero(float x) {
    return fma($flushed_reciprocal($flushed_exp2(x * (2 * M_LOG2E_F)) + 1), -2.0f, 1.0f);
}

float $tanh(float x) {
    float square = x * x, near = x * $HORNER(square, 0.016460646f, -0.052685317f, 0.13320965f, -0.3333296f, 1);
    return fabs(x) < 0.55f ? near : copysign($tanh_far_from_zero(fabs(x)), x);
}

float $tanh_half(float x) {
    return fabs(x) < 0x1p-7f ? x : $tanh_far_from_zero(x);
}

// After one correction the quotient is far nearer than a float16 can lie to a tie without being one.
float $divide_half(float a, float b) {
    float reciprocal = $flushed_reciprocal(b), rough = a * reciprocal, better = fma(fma(rough, -b, a), reciprocal, rough);
    return fabs(better) > 0 ? better : rough;
}

float $tanh_fast(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// The driver's function spends half its instructions on special cases, so it is left only those and extreme results.
// With x = 2^n m and s = (m - 1) / (m + 1), log2(x) is n + 2 atanh(s) / ln(2). That is kept in two floats.
float $power(float x, float y) {
    int octaves = (as_int(x) - as_int(0.70710677f)) & 0xff800000;
    float n = (float)octaves * 0x1p-23f, f = as_float(as_int(x) - octaves) - 1;
    float inverse = $flushed_reciprocal(f + 2), s = f * inverse, square = s * s;
    float s_rest = inverse * fma(-s, f, fma(s, -2.0f, f)), rough = fma(s, 2.88539f, n);
    float series = square * $HORNER(square, 0.34061828f, 0.41167828f, 0.57708347f, 0.9617967f);
    float rest = fma(s, series + 3.851926e-08f, fma(s_rest, fma(series, 3.0f, 2.88539f), fma(s, 2.88539f, n - rough)));
    float high = rough + rest, low = rest - (high - rough), exponent = y * high;
    if (as_uint(x) - 0x00800000 >= 0x7f000000 || !(fabs(exponent) < 32))
        return as_int(x) == 0 && y > 0 ? 0.0f : pow(x, y);
    float rounded = exponent + 0x1.8p23f, fraction = exponent - (rounded - 0x1.8p23f);
    fraction += fma(y, low, fma(y, high, -exponent));
    return as_float(as_int($flushed_exp2(fraction)) + (as_int(rounded) << 23));
}

// Arithmetic on float16's bits. `.rn` forbids fusing, so each result is NumPy's.
ushort2 $add_packed_half(ushort2 a, ushort2 b) {
    uint bits;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(bits) : "r"(as_uint(a)), "r"(as_uint(b)));
    return as_ushort2(bits);
}

ushort2 $subtract_packed_half(ushort2 a, ushort2 b) {
    uint bits;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(bits) : "r"(as_uint(a)), "r"(as_uint(b)));
    return as_ushort2(bits);
}

ushort2 $multiply_packed_half(ushort2 a, ushort2 b) {
    uint bits;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(bits) : "r"(as_uint(a)), "r"(as_uint(b)));
    return as_ushort2(bits);
}

float $exp2_fast(float x) {
    return $flushed_exp2(x);
}
