/* Reads frames of features from standard input, and writes each frame's gains, as raw floats. */
#include <stdio.h>

#include "rnnoise.h"

int main(void) {
    rnnoise_state state;
    float features[RNNOISE_IN_X_SIZE], gains[RNNOISE_OUTPUT_0_SIZE], voice;

    rnnoise_reset(&state);
    while (fread(features, sizeof features, 1, stdin)) {
        if (rnnoise_step(&state, features, gains, &voice) != RNNOISE_OK) return 1;
        if (!fwrite(gains, sizeof gains, 1, stdout)) return 1;
    }
    return 0;
}
