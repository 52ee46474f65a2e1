// Operations on float and double that C lacks, or leaves undefined somewhere.

$T $fmod($T a, $T b) {
    return fmod(a, b);
}

// A correctly rounded quotient, for other helpers.
$T $quotient($T a, $T b) {
    return a / b;
}

// The remainder takes the divisor's sign.
$T $remainder($T a, $T b) {
    $T rest = $fmod(a, b);
    return rest == 0 ? copysign(($T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// floor(a / b) is one too many where the quotient rounds up to an integer, so the exact remainder goes first.
$T $floor_divide($T a, $T b) {
    $T rest = $fmod(a, b), plain = $quotient(a, b), near = $quotient(a - rest, b);
    near = (rest != 0) & ((rest < 0) != (b < 0)) ? near - 1 : near;
    $T whole = floor(near);
    whole = near - whole > 0.5f ? whole + 1 : whole;
    return b == 0 ? plain : near == 0 ? copysign(($T)0, plain) : whole;
}

$T $pow($T a, $T b) {
    return pow(a, b);
}

// Three multiplications by powers of two. A downward one leaves a whole mantissa's worth for the last, so a product
// that is rounded on the way ends as zero.
$T $ldexp($T x, int$N exponent) {
    const $I top = ($I)($BITS == 32 ? 127 : 1023), digits = ($I)($BITS == 32 ? 23 : 52), one = ($I)1;
    $I rest = convert_$I(exponent);
    for (int k = 0; k < 2; ++k) {
        $I step = rest > top ? top : rest <= -top ? digits + one + one - top : ($I)0;
        x *= as_$T((step + top) << digits);
        rest -= step;
    }
    return x * as_$T((clamp(rest, one - top, top) + top) << digits);
}

$T $nextafter($T a, $T b) {
    $T next = as_$T(as_$I(a) + ((a < b) == (a > 0) ? ($I)1 : ($I)-1));
    return (a != a) | (b != b) ? a + b : a == b ? b : a == 0 ? copysign(as_$T(($I)1), b) : next;
}

$T $mantissa($T x) {
    int$N exponent;
    return frexp(x, &exponent);
}

int$N $exponent($T x) {
    int$N exponent;
    frexp(x, &exponent);
    return exponent;
}

// Out of range, and for NaN, x86 gives the lowest integer.
int$N $to_int($T x) {
    return convert_int$N(fabs(x) < 0x1p31f ? x : ($T)-0x1p31f);
}

long$N $to_long($T x) {
    return convert_long$N(fabs(x) < 0x1p63f ? x : ($T)-0x1p63f);
}

// The upper half of the range moves down by the modulus, which is exact. Negative numbers wrap around.
uint$N $to_uint($T x) {
    return as_uint$N($to_int(x >= 0x1p31f ? trunc(x) - 0x1p32f : x));
}

ulong$N $to_ulong($T x) {
    return as_ulong$N($to_long(x >= 0x1p63f ? x - 0x1p64f : x));
}

// Of the two floats around a double, the one with an odd last bit. Rounding that to a half is as good as rounding once.
float$N $round_to_odd($T x) {
    float$N near = convert_float$N(x);
    $T back = convert_$T(near);
    int$N beyond = convert_int$N(fabs(back) > fabs(x)) & 1, inexact = convert_int$N(back != x) & 1;
    return as_float$N((as_int$N(near) - beyond) | inexact);
}
