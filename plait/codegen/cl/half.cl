// float16, which is stored as its bits and computed in float. None of this needs cl_khr_fp16.

$T $from_half(ushort$N bits) {
    return vload_half$N(0, (const half *)&bits);
}

ushort$N $to_half($T x) {
    ushort$N bits;
    vstore_half${N}_rte(x, 0, (half *)&bits);
    return bits;
}

$T $nextafter_half($T a, $T b) {
    $I bits = convert_$I($to_half(a)) + ((a < b) == (a > 0) ? ($I)1 : ($I)-1);
    $T next = a == 0 ? copysign(($T)0x1p-24f, b) : $from_half(convert_ushort$N(bits));
    return (a != a) | (b != b) ? a + b : a == b ? b : next;
}
