// Correctly rounded float division and square roots, from a driver's that may be 3 ulp off.
// Each takes the driver's result as an integer that is a little too low, and corrects it by the exact remainder.
// That remainder is small, so 32-bit arithmetic finds it although the products wrap around.

float $quotient(float a, float b) {
    if (!isfinite(a) || !isfinite(b) || a == 0 || b == 0)
        return a / b;
    int a_exponent, b_exponent;
    float top = frexp(fabs(a), &a_exponent), bottom = frexp(fabs(b), &b_exponent);
    uint divisor = bottom * 0x1p24f, digits = (uint)(top / bottom * 0x1p26f) - 32;
    uint rest = ((uint)(top * 0x1p24f) << 26) - digits * divisor;
    digits = (digits + rest / divisor) | (rest % divisor != 0);
    // Round to 24 bits, or to fewer for a denormal, with ties to even.
    int exponent = a_exponent - b_exponent - 26, extra = clamp(-149 - exponent, 8 - (int)clz(digits), 30);
    digits = (digits + (1 << (extra - 1)) - 1 + (digits >> extra & 1)) >> extra;
    return copysign(ldexp((float)digits, exponent + extra), as_float(as_int(a) ^ as_int(b)));
}

$T $divide($T a, $T b) {
    return $quotient(a, b);
}

float $sqrt(float x) {
    if (!isfinite(x) || x <= 0)
        return sqrt(x);
    int exponent;
    float scaled = frexp(x, &exponent);
    scaled *= exponent & 1 ? 0.5f : 1.0f;
    uint root = (uint)(sqrt(scaled) * 0x1p25f) - 8;
    uint rest = ((uint)(scaled * 0x1p25f) << 25) - root * root;
    for (; rest > 2 * root; root++)
        rest -= 2 * root + 1;
    // The root has 25 bits, and never lies halfway between two floats.
    return ldexp((float)((root + 1) >> 1), ((exponent + 1) >> 1) - 24);
}
