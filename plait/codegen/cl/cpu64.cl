// float64 on a CPU.

// PoCL's vector form gives wrong values, or runs for minutes, when some lanes are zero.
double $fmod(double a, double b) {
    return fmod(a, b);
}
