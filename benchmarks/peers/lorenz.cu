// The Lorenz ensemble in float32 with Tsit5 (Ch. Tsitouras, 2011): one member a thread, everything
// in registers. Compile with --use_fast_math, and with -DT_END and -DDT, so that the products of
// the fixed step and the weights become immediate operands.

struct State {
    float x, y, z;
};

static __device__ __forceinline__ State lorenz(State u, float rho) {
    return {10.0f * (u.y - u.x), fmaf(u.x, rho - u.z, -u.y), fmaf(u.x, u.y, -8.0f / 3.0f * u.z)};
}

static __device__ __forceinline__ State scaled(float w, State k) {
    return {w * k.x, w * k.y, w * k.z};
}

// sum(u, w0, k0, w1, k1, ...) is u + w0 k0 + w1 k1 + ..., one fused multiply-add a term.
static __device__ __forceinline__ State sum(State u) { return u; }

template <class... Rest>
static __device__ __forceinline__ State sum(State u, float w, State k, Rest... rest) {
    return sum(State{fmaf(w, k.x, u.x), fmaf(w, k.y, u.y), fmaf(w, k.z, u.z)}, rest...);
}

// The six new stages. Weights are multiplied by `w` and slopes by `s`: one of the two is the step
// and the other 1. A constant step folds into the weights; a variable one is cheaper on the slopes.
static __device__ __forceinline__ State step(State u, State* k, float rho, float w, float s) {
    k[1] = scaled(s, lorenz(sum(u, w * 0.161f, k[0]), rho));
    k[2] = scaled(s, lorenz(sum(u, w * -0.008480655492f, k[0], w * 0.3354806555f, k[1]), rho));
    k[3] = scaled(s, lorenz(sum(u, w * 2.897153057f, k[0], w * -6.359448490f, k[1],
                                w * 4.362295433f, k[2]), rho));
    k[4] = scaled(s, lorenz(sum(u, w * 5.325864828f, k[0], w * -11.74888356f, k[1],
                                w * 7.495539343f, k[2], w * -0.09249506636f, k[3]), rho));
    k[5] = scaled(s, lorenz(sum(u, w * 5.861455443f, k[0], w * -12.92096932f, k[1],
                                w * 8.159367899f, k[2], w * -0.07158497328f, k[3],
                                w * -0.02826905039f, k[4]), rho));
    State next = sum(u, w * 0.09646076682f, k[0], w * 0.01f, k[1], w * 0.4798896504f, k[2],
                     w * 1.379008574f, k[3], w * -3.290069515f, k[4], w * 2.324710524f, k[5]);
    k[6] = lorenz(next, rho);
    return next;
}

static __device__ __forceinline__ float squared(float error, float value, float tolerance) {
    float ratio = __fdividef(error, fmaf(tolerance, fabsf(value), tolerance));
    return ratio * ratio;
}

static __device__ __forceinline__ void store(float* out, int members, int i, State u) {
    out[i] = u.x;
    out[members + i] = u.y;
    out[2 * members + i] = u.z;
}

extern "C" __global__ void fixed(const float* rhos, float* out, int members, float) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= members) return;
    const float rho = rhos[i];
    State u = {1.0f, 0.0f, 0.0f}, k[7];
    k[0] = lorenz(u, rho);
#pragma unroll 8
    for (int n = 0; n < int(T_END / DT + 0.5); ++n) {
        u = step(u, k, rho, float(DT), 1.0f);
        k[0] = k[6];
    }
    store(out, members, i, u);
}

extern "C" __global__ void adaptive(const float* rhos, float* out, int members, float tolerance) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= members) return;
    const float rho = rhos[i];
    State u = {1.0f, 0.0f, 0.0f}, slope = lorenz(u, rho), k[7];
    float left = float(T_END), h = 0.1f * __powf(tolerance, 0.2f);
    for (int n = 0; left > 0.0f && n < 100000; ++n) {
        h = fminf(h, left);
        k[0] = scaled(h, slope);
        State next = step(u, k, rho, 1.0f, h);
        State e = sum(scaled(0.001780011052f, k[0]), 0.0008164344597f, k[1], -0.007880878010f, k[2],
                      0.1447110072f, k[3], -0.5823571655f, k[4], 0.4580821059f, k[5],
                      -0.01515151515f * h, k[6]);
        float norm = squared(e.x, next.x, tolerance) + squared(e.y, next.y, tolerance) +
                     squared(e.z, next.z, tolerance);
        if (norm <= 3.0f) {
            left -= h;
            u = next;
            slope = k[6];
        }
        h *= fminf(10.0f, fmaxf(0.2f, 1.0045f * __powf(norm, -0.1f)));  // 0.9 (norm / 3)^-0.1
    }
    store(out, members, i, u);
}
