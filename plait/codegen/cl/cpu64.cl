// float64 on a CPU.

// PoCL's vector form gives wrong values, or runs for minutes, when some lanes are zero.
double $driver_fmod(double a, double b) {
    return fmod(a, b);
}

double $pow_by_lane(double a, double b) {
    return pow(a, b);
}

// PoCL's vector form is wrong near the ends of the range. There, or with a zero or NaN, it spoils other lanes too.
$T $pow($T a, $T b) {
    $I extreme = (fabs(a) > 0x1p900) | (fabs(b) > 0x1p900) | ((fabs(a) < 0x1p-900) & (a != 0));
    $I special = extreme | (a == 0) | (a != a);
    $T result = pow(special ? ($T)1 : a, special ? ($T)1 : b);
    if ($ANY(special))
        result = special ? ($ANY(extreme) ? $pow_by_lane(a, b) : pow(a, b)) : result;
    return result;
}
