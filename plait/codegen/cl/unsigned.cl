// Without negative numbers, only division by zero needs care.

$T $magnitude($T a) {
    return a;
}

$T $safe_divisor($T b) {
    return b == ($T)0 ? ($T)1 : b;
}

$T $floor_divide($T a, $T b) {
    return b == ($T)0 ? b : a / $safe_divisor(b);
}

$T $remainder($T a, $T b) {
    return a % $safe_divisor(b);
}
