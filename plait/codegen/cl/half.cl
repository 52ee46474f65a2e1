// float16 and bfloat16, which are stored as their bits and computed in float. None of this needs cl_khr_fp16.

$T $from_half(ushort$N bits) {
    return vload_half$N(0, (const half *)&bits);
}

ushort$N $to_half($T x) {
    ushort$N bits;
    vstore_half${N}_rte(x, 0, (half *)&bits);
    return bits;
}

// bfloat16 is the upper half of a float.
$T $from_bfloat(ushort$N bits) {
    return as_$T(convert_$U(bits) << 16);
}

// Ties go to even. A NaN is made quiet, since its payload may lie in the lower half alone.
ushort$N $to_bfloat($T x) {
    $U bits = as_$U(x);
    return convert_ushort$N((x != x ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

// The bits of the half that follows `a`, whose own are given, towards `b`.
ushort$N $next_bits($T a, $T b, ushort$N bits) {
    $I step = (a < b) == (a > 0) ? ($I)1 : ($I)-1, least = b < 0 ? ($I)0x8001 : ($I)1;
    return convert_ushort$N(a == 0 ? least : convert_$I(bits) + step);
}

$T $nextafter_half($T a, $T b) {
    return (a != a) | (b != b) ? a + b : a == b ? b : $from_half($next_bits(a, b, $to_half(a)));
}

$T $nextafter_bfloat($T a, $T b) {
    return (a != a) | (b != b) ? a + b : a == b ? b : $from_bfloat($next_bits(a, b, $to_bfloat(a)));
}
