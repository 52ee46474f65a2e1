// Integer operations that C leaves undefined somewhere, or rounds another way than NumPy.

// The absolute value is unsigned, so that the lowest integer has one.
$U $magnitude($T a) {
    return a < ($T)0 ? -as_$U(a) : as_$U(a);
}

// Dividing by 0, or the lowest integer by -1, traps. Dividing by 1 instead leaves NumPy's remainder, which is 0.
$T $safe_divisor($T b) {
    return (b == ($T)0) | (b == ($T)-1) ? ($T)1 : b;
}

$T $floor_divide($T a, $T b) {
    $T divisor = $safe_divisor(b), quotient = a / divisor, rest = a - quotient * divisor;
    $T negated = as_$T(($U)-$MODULAR(a));
    quotient -= (rest != ($T)0) & ((rest ^ b) < ($T)0) ? ($T)1 : ($T)0;
    return b == ($T)0 ? b : b == ($T)-1 ? negated : quotient;
}

$T $remainder($T a, $T b) {
    $T rest = a % $safe_divisor(b);
    return rest + ((rest != ($T)0) & ((rest ^ b) < ($T)0) ? b : ($T)0);
}

// NumPy refuses a negative exponent. Here it counts as a large positive one.
$S $power($S a, $S b) {
    $M result = 1, square = a;
    for ($M bits = b; bits != 0; bits >>= 1, square *= square)
        result *= bits & 1 ? square : 1;
    return result;
}

$S $gcd($S a, $S b) {
    $M larger = $magnitude(a), smaller = $magnitude(b);
    while (smaller != 0) {
        $M rest = larger % smaller;
        larger = smaller;
        smaller = rest;
    }
    return larger;
}

// The leading 24 bits, of which the last is set if any was dropped. Rounding that to a half is as good as rounding once.
float$N $round_to_odd($T x) {
    $U size = as_$U($magnitude(x)), shift = ($U)($BITS - 24) - min(clz(size), ($U)($BITS - 24));
    $U kept = size >> shift, dropped = size - (kept << shift);
    return copysign(convert_float$N((kept | min(dropped, ($U)1)) << shift), convert_float$N(x));
}
