/* Exported by unspool. To change it, change the equations and export again. */
#include "${name}.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#if INT_MAX < ${largest}
#error "an int is too narrow to index the arrays of this model"
#endif

${definitions}void ${name}_reset(${name}_state *state) { memset(state, 0, sizeof *state); }

${name}_status ${name}_step(
${parameters})
{
${body}
    return ${NAME}_OK;
}
