// Division by a constant of moderate size, on a GPU.

// The compiler folds the reciprocal, and one correction by the remainder gives the rounded quotient (Markstein's theorem).
// Near the ends of the range its last bit may be wrong. The correction would lose infinities and the sign of zero.
$S $divide_coarsely($S a, $S b) {
    $S reciprocal = 1 / b, rough = a * reciprocal, better = fma(fma(rough, -b, a), reciprocal, rough);
    return fabs(better) > 0 ? better : rough;
}

$S $divide_by_constant($S a, $S b) {
    return fabs(a) > 0x1p-80f && fabs(a) < 0x1p100f ? $divide_coarsely(a, b) : a / b;
}
