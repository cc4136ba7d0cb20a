/* Generated from the optimizers' Python rules by `python tools/generate_kernels.py`. Do not edit.

   Each variant of a rule has three functions:
     applies   whether it is the variant for these hyperparameters
     prologue  the numbers that all elements of a parameter share, worked out in double precision;
               it also advances `numbers`, the state that is one number for each parameter
     body      the update of one element, whose gradient is grad * scale; `values` holds the
               parameter and then its state

   Whoever includes this file defines:
     real, REAL_MIN         float or double, and its smallest normal number
     TYPED(name)            the name of a function's version for that type
     RULE_FUNCTION          what stands before a function's definition
     MULTIPLY_ADD(a, b, c)  a * b + c
     FLUSHED(value, floor)  the value, or perhaps 0 if its magnitude is below the floor */

#define MAX_SLOTS 3
#define MAX_NUMBERS 2
#define MAX_CONSTANTS 7
#define MAX_SCALARS 10
/* Each variant's name, its rule's class, and its number of state arrays. */
#define FOR_EACH_VARIANT(X) \
    X(AsgdRule_0, "gradarray._optim.asgd.AsgdRule", 1) \
    X(AsgdRule_1, "gradarray._optim.asgd.AsgdRule", 1) \
    X(AdadeltaRule_0, "gradarray._optim.adadelta.AdadeltaRule", 2) \
    X(AdadeltaRule_1, "gradarray._optim.adadelta.AdadeltaRule", 2) \
    X(AdagradRule_0, "gradarray._optim.adagrad.AdagradRule", 1) \
    X(AdagradRule_1, "gradarray._optim.adagrad.AdagradRule", 1) \
    X(AdagradRule_2, "gradarray._optim.adagrad.AdagradRule", 1) \
    X(AdagradRule_3, "gradarray._optim.adagrad.AdagradRule", 1) \
    X(AdamRule_0, "gradarray._optim.adam.AdamRule", 2) \
    X(AdamRule_1, "gradarray._optim.adam.AdamRule", 2) \
    X(AdamRule_2, "gradarray._optim.adam.AdamRule", 3) \
    X(AdamRule_3, "gradarray._optim.adam.AdamRule", 3) \
    X(AdamaxRule_0, "gradarray._optim.adamax.AdamaxRule", 2) \
    X(AdamaxRule_1, "gradarray._optim.adamax.AdamaxRule", 2) \
    X(LionRule_0, "gradarray._optim.lion.LionRule", 1) \
    X(LionRule_1, "gradarray._optim.lion.LionRule", 1) \
    X(NAdamRule_0, "gradarray._optim.nadam.NAdamRule", 2) \
    X(NAdamRule_1, "gradarray._optim.nadam.NAdamRule", 2) \
    X(RAdamRule_0, "gradarray._optim.radam.RAdamRule", 2) \
    X(RAdamRule_1, "gradarray._optim.radam.RAdamRule", 2) \
    X(RmsPropRule_0, "gradarray._optim.rmsprop.RmsPropRule", 1) \
    X(RmsPropRule_1, "gradarray._optim.rmsprop.RmsPropRule", 1) \
    X(RmsPropRule_2, "gradarray._optim.rmsprop.RmsPropRule", 2) \
    X(RmsPropRule_3, "gradarray._optim.rmsprop.RmsPropRule", 2) \
    X(RmsPropRule_4, "gradarray._optim.rmsprop.RmsPropRule", 2) \
    X(RmsPropRule_5, "gradarray._optim.rmsprop.RmsPropRule", 2) \
    X(RmsPropRule_6, "gradarray._optim.rmsprop.RmsPropRule", 3) \
    X(RmsPropRule_7, "gradarray._optim.rmsprop.RmsPropRule", 3) \
    X(RpropRule_0, "gradarray._optim.rprop.RpropRule", 2) \
    X(SgdRule_0, "gradarray._optim.sgd.SgdRule", 0) \
    X(SgdRule_1, "gradarray._optim.sgd.SgdRule", 0) \
    X(SgdRule_2, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_3, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_4, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_5, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_6, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_7, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_8, "gradarray._optim.sgd.SgdRule", 1) \
    X(SgdRule_9, "gradarray._optim.sgd.SgdRule", 1) \
    X(SparseAdamRule_0, "gradarray._optim.adam.SparseAdamRule", 2)

RULE_FUNCTION int TYPED(AsgdRule_0_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const int v16 = v7 != 0.0;
    return !v16;
}

RULE_FUNCTION void TYPED(AsgdRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* lambd */;
    const double v5 = constants[1] /* alpha */;
    const double v6 = constants[2] /* t0 */;
    const double v11 = numbers[0];
    const double v12 = numbers[1];
    const int v14 = v1 == 1.0;
    const double v15 = v14 ? v0 : v11;
    const double v17 = v4 * v15;
    const double v18 = 1.0 - v17;
    const int v22 = v12 == 1.0;
    const double v23 = v22 ? 0.0 : 1.0;
    const double v28 = v4 * v0;
    const double v29 = v28 * v1;
    const double v30 = 1.0 + v29;
    const double v31 = pow(v30, v5);
    const double v32 = v0 / v31;
    const double v33 = v1 - v6;
    const double v34 = ((v33 > 1.0) | (v33 != v33)) ? v33 : 1.0;
    const double v35 = 1.0 / v34;
    scalars[0] = (real)(v18);
    scalars[1] = (real)(v15);
    scalars[2] = (real)(v23);
    scalars[3] = (real)(v12);
    numbers[0] = v32;
    numbers[1] = v35;
}

RULE_FUNCTION void TYPED(AsgdRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v13 = v2 * v3;
    const real v20 = scalars[1] * v13;
    const real v21 = MULTIPLY_ADD(v9, scalars[0], -v20);
    const real v25 = MULTIPLY_ADD(-v10, scalars[2], v21);
    const real v26 = v25 * scalars[3];
    const real v27 = MULTIPLY_ADD(v10, scalars[2], v26);
    values[0] = v21;
    values[1] = v27;
}

RULE_FUNCTION int TYPED(AsgdRule_1_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const int v16 = v7 != 0.0;
    return v16;
}

RULE_FUNCTION void TYPED(AsgdRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* lambd */;
    const double v5 = constants[1] /* alpha */;
    const double v6 = constants[2] /* t0 */;
    const double v7 = constants[3] /* weight_decay */;
    const double v11 = numbers[0];
    const double v12 = numbers[1];
    const int v14 = v1 == 1.0;
    const double v15 = v14 ? v0 : v11;
    const double v19 = v4 * v15;
    const double v20 = 1.0 - v19;
    const int v24 = v12 == 1.0;
    const double v25 = v24 ? 0.0 : 1.0;
    const double v30 = v4 * v0;
    const double v31 = v30 * v1;
    const double v32 = 1.0 + v31;
    const double v33 = pow(v32, v5);
    const double v34 = v0 / v33;
    const double v35 = v1 - v6;
    const double v36 = ((v35 > 1.0) | (v35 != v35)) ? v35 : 1.0;
    const double v37 = 1.0 / v36;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v20);
    scalars[2] = (real)(v15);
    scalars[3] = (real)(v25);
    scalars[4] = (real)(v12);
    numbers[0] = v34;
    numbers[1] = v37;
}

RULE_FUNCTION void TYPED(AsgdRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v17 = scalars[0] * v9;
    const real v18 = MULTIPLY_ADD(v2, v3, v17);
    const real v22 = scalars[2] * v18;
    const real v23 = MULTIPLY_ADD(v9, scalars[1], -v22);
    const real v27 = MULTIPLY_ADD(-v10, scalars[3], v23);
    const real v28 = v27 * scalars[4];
    const real v29 = MULTIPLY_ADD(v10, scalars[3], v28);
    values[0] = v23;
    values[1] = v29;
}

RULE_FUNCTION int TYPED(AdadeltaRule_0_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const int v12 = v6 != 0.0;
    return !v12;
}

RULE_FUNCTION void TYPED(AdadeltaRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* rho */;
    const double v5 = constants[1] /* eps */;
    const double v14 = 1.0 - v4;
    const int v30 = 1e-24 <= v5;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v14);
    scalars[2] = (real)(v30 ? REAL_MIN : 0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(AdadeltaRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v8 = values[0];
    const real v9 = values[1];
    const real v10 = values[2];
    const real v11 = v2 * v3;
    const real v15 = scalars[1] * v11;
    const real v16 = v15 * v11;
    const real v17 = FLUSHED(MULTIPLY_ADD(scalars[0], v9, v16), scalars[2]);
    const real v18 = v10 + scalars[3];
    const real v19 = TYPED(sqrt)(v18);
    const real v20 = v17 + scalars[3];
    const real v21 = TYPED(sqrt)(v20);
    const real v22 = v19 / v21;
    const real v23 = v22 * v11;
    const real v25 = MULTIPLY_ADD(-scalars[4], v23, v8);
    const real v27 = scalars[1] * v23;
    const real v28 = v27 * v23;
    const real v29 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v28), scalars[2]);
    values[0] = v25;
    values[1] = v17;
    values[2] = v29;
}

RULE_FUNCTION int TYPED(AdadeltaRule_1_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const int v12 = v6 != 0.0;
    return v12;
}

RULE_FUNCTION void TYPED(AdadeltaRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* rho */;
    const double v5 = constants[1] /* eps */;
    const double v6 = constants[2] /* weight_decay */;
    const double v16 = 1.0 - v4;
    const int v32 = 1e-24 <= v5;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v16);
    scalars[3] = (real)(v32 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(AdadeltaRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v8 = values[0];
    const real v9 = values[1];
    const real v10 = values[2];
    const real v13 = scalars[0] * v8;
    const real v14 = MULTIPLY_ADD(v2, v3, v13);
    const real v17 = scalars[2] * v14;
    const real v18 = v17 * v14;
    const real v19 = FLUSHED(MULTIPLY_ADD(scalars[1], v9, v18), scalars[3]);
    const real v20 = v10 + scalars[4];
    const real v21 = TYPED(sqrt)(v20);
    const real v22 = v19 + scalars[4];
    const real v23 = TYPED(sqrt)(v22);
    const real v24 = v21 / v23;
    const real v25 = v24 * v14;
    const real v27 = MULTIPLY_ADD(-scalars[5], v25, v8);
    const real v29 = scalars[2] * v25;
    const real v30 = v29 * v25;
    const real v31 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v30), scalars[3]);
    values[0] = v27;
    values[1] = v19;
    values[2] = v31;
}

RULE_FUNCTION int TYPED(AdagradRule_0_applies)(const double *constants) {
    const double v4 = constants[0] /* lr_decay */;
    const double v5 = constants[1] /* weight_decay */;
    const int v12 = v5 != 0.0;
    const int v15 = v4 != 0.0;
    return !v12 && !v15;
}

RULE_FUNCTION void TYPED(AdagradRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v7 = constants[3] /* eps */;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v0);
}

RULE_FUNCTION void TYPED(AdagradRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v11 = v2 * v3;
    const real v14 = MULTIPLY_ADD(v11, v11, v10);
    const real v16 = TYPED(sqrt)(v14);
    const real v17 = v16 + scalars[0];
    const real v18 = v11 / v17;
    const real v20 = MULTIPLY_ADD(-scalars[1], v18, v9);
    values[0] = v20;
    values[1] = v14;
}

RULE_FUNCTION int TYPED(AdagradRule_1_applies)(const double *constants) {
    const double v4 = constants[0] /* lr_decay */;
    const double v5 = constants[1] /* weight_decay */;
    const int v12 = v5 != 0.0;
    const int v15 = v4 != 0.0;
    return !v12 && v15;
}

RULE_FUNCTION void TYPED(AdagradRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* lr_decay */;
    const double v7 = constants[3] /* eps */;
    const double v16 = v1 - 1.0;
    const double v17 = v16 * v4;
    const double v18 = 1.0 + v17;
    const double v19 = v0 / v18;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v19);
}

RULE_FUNCTION void TYPED(AdagradRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v11 = v2 * v3;
    const real v14 = MULTIPLY_ADD(v11, v11, v10);
    const real v20 = TYPED(sqrt)(v14);
    const real v21 = v20 + scalars[0];
    const real v22 = v11 / v21;
    const real v24 = MULTIPLY_ADD(-scalars[1], v22, v9);
    values[0] = v24;
    values[1] = v14;
}

RULE_FUNCTION int TYPED(AdagradRule_2_applies)(const double *constants) {
    const double v4 = constants[0] /* lr_decay */;
    const double v5 = constants[1] /* weight_decay */;
    const int v12 = v5 != 0.0;
    const int v17 = v4 != 0.0;
    return v12 && !v17;
}

RULE_FUNCTION void TYPED(AdagradRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[1] /* weight_decay */;
    const double v7 = constants[3] /* eps */;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v7);
    scalars[2] = (real)(v0);
}

RULE_FUNCTION void TYPED(AdagradRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v13 = scalars[0] * v9;
    const real v14 = MULTIPLY_ADD(v2, v3, v13);
    const real v16 = MULTIPLY_ADD(v14, v14, v10);
    const real v18 = TYPED(sqrt)(v16);
    const real v19 = v18 + scalars[1];
    const real v20 = v14 / v19;
    const real v22 = MULTIPLY_ADD(-scalars[2], v20, v9);
    values[0] = v22;
    values[1] = v16;
}

RULE_FUNCTION int TYPED(AdagradRule_3_applies)(const double *constants) {
    const double v4 = constants[0] /* lr_decay */;
    const double v5 = constants[1] /* weight_decay */;
    const int v12 = v5 != 0.0;
    const int v17 = v4 != 0.0;
    return v12 && v17;
}

RULE_FUNCTION void TYPED(AdagradRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* lr_decay */;
    const double v5 = constants[1] /* weight_decay */;
    const double v7 = constants[3] /* eps */;
    const double v18 = v1 - 1.0;
    const double v19 = v18 * v4;
    const double v20 = 1.0 + v19;
    const double v21 = v0 / v20;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v7);
    scalars[2] = (real)(v21);
}

RULE_FUNCTION void TYPED(AdagradRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v13 = scalars[0] * v9;
    const real v14 = MULTIPLY_ADD(v2, v3, v13);
    const real v16 = MULTIPLY_ADD(v14, v14, v10);
    const real v22 = TYPED(sqrt)(v16);
    const real v23 = v22 + scalars[1];
    const real v24 = v14 / v23;
    const real v26 = MULTIPLY_ADD(-scalars[2], v24, v9);
    values[0] = v26;
    values[1] = v16;
}

RULE_FUNCTION int TYPED(AdamRule_0_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* amsgrad */;
    const double v9 = constants[5] /* decoupled_weight_decay */;
    const int v14 = v8 != 0.0;
    const int v16 = v9 == 0.0;
    const int v17 = v7 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return !v14 && !v18;
}

RULE_FUNCTION void TYPED(AdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v19 = v0 * v7;
    const double v20 = 1.0 - v19;
    const double v23 = 1.0 - v4;
    const double v27 = 1.0 - v5;
    const double v32 = pow(v5, v1);
    const double v33 = 1.0 - v32;
    const double v34 = sqrt(v33);
    const double v37 = pow(v4, v1);
    const double v38 = 1.0 - v37;
    const double v39 = v0 / v38;
    const int v43 = 1e-12 <= v6;
    scalars[0] = (real)(v20);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v23);
    scalars[3] = (real)(v43 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v27);
    scalars[6] = (real)(1 / v34);
    scalars[7] = (real)(v6);
    scalars[8] = (real)(v39);
}

RULE_FUNCTION void TYPED(AdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v11 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v15 = v2 * v3;
    const real v24 = scalars[2] * v15;
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v24), scalars[3]);
    const real v28 = scalars[5] * v15;
    const real v29 = v28 * v15;
    const real v30 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v29), scalars[3]);
    const real v31 = TYPED(sqrt)(v30);
    const real v36 = MULTIPLY_ADD(v31, scalars[6], scalars[7]);
    const real v40 = v25 / v36;
    const real v41 = scalars[8] * v40;
    const real v42 = MULTIPLY_ADD(v11, scalars[0], -v41);
    values[0] = v42;
    values[1] = v25;
    values[2] = v30;
}

RULE_FUNCTION int TYPED(AdamRule_1_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* amsgrad */;
    const double v9 = constants[5] /* decoupled_weight_decay */;
    const int v14 = v8 != 0.0;
    const int v16 = v9 == 0.0;
    const int v17 = v7 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return !v14 && v18;
}

RULE_FUNCTION void TYPED(AdamRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v22 = 1.0 - v4;
    const double v26 = 1.0 - v5;
    const double v31 = pow(v5, v1);
    const double v32 = 1.0 - v31;
    const double v33 = sqrt(v32);
    const double v36 = pow(v4, v1);
    const double v37 = 1.0 - v36;
    const double v38 = v0 / v37;
    const int v42 = 1e-12 <= v6;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v22);
    scalars[3] = (real)(v42 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v26);
    scalars[6] = (real)(1 / v33);
    scalars[7] = (real)(v6);
    scalars[8] = (real)(v38);
}

RULE_FUNCTION void TYPED(AdamRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v11 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v19 = scalars[0] * v11;
    const real v20 = MULTIPLY_ADD(v2, v3, v19);
    const real v23 = scalars[2] * v20;
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v23), scalars[3]);
    const real v27 = scalars[5] * v20;
    const real v28 = v27 * v20;
    const real v29 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v28), scalars[3]);
    const real v30 = TYPED(sqrt)(v29);
    const real v35 = MULTIPLY_ADD(v30, scalars[6], scalars[7]);
    const real v39 = v24 / v35;
    const real v41 = MULTIPLY_ADD(-scalars[8], v39, v11);
    values[0] = v41;
    values[1] = v24;
    values[2] = v29;
}

RULE_FUNCTION int TYPED(AdamRule_2_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* amsgrad */;
    const double v9 = constants[5] /* decoupled_weight_decay */;
    const int v15 = v8 != 0.0;
    const int v17 = v9 == 0.0;
    const int v18 = v7 != 0.0;
    const int v19 = (v17 != 0) & (v18 != 0);
    return v15 && !v19;
}

RULE_FUNCTION void TYPED(AdamRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v20 = v0 * v7;
    const double v21 = 1.0 - v20;
    const double v24 = 1.0 - v4;
    const double v28 = 1.0 - v5;
    const double v34 = pow(v5, v1);
    const double v35 = 1.0 - v34;
    const double v36 = sqrt(v35);
    const double v39 = pow(v4, v1);
    const double v40 = 1.0 - v39;
    const double v41 = v0 / v40;
    const int v45 = 1e-12 <= v6;
    scalars[0] = (real)(v21);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v24);
    scalars[3] = (real)(v45 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v28);
    scalars[6] = (real)(1 / v36);
    scalars[7] = (real)(v6);
    scalars[8] = (real)(v41);
}

RULE_FUNCTION void TYPED(AdamRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v11 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v14 = values[3];
    const real v16 = v2 * v3;
    const real v25 = scalars[2] * v16;
    const real v26 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v25), scalars[3]);
    const real v29 = scalars[5] * v16;
    const real v30 = v29 * v16;
    const real v31 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v30), scalars[3]);
    const real v32 = ((v14 > v31) | (v14 != v14)) ? v14 : v31;
    const real v33 = TYPED(sqrt)(v32);
    const real v38 = MULTIPLY_ADD(v33, scalars[6], scalars[7]);
    const real v42 = v26 / v38;
    const real v43 = scalars[8] * v42;
    const real v44 = MULTIPLY_ADD(v11, scalars[0], -v43);
    values[0] = v44;
    values[1] = v26;
    values[2] = v31;
    values[3] = v32;
}

RULE_FUNCTION int TYPED(AdamRule_3_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* amsgrad */;
    const double v9 = constants[5] /* decoupled_weight_decay */;
    const int v15 = v8 != 0.0;
    const int v17 = v9 == 0.0;
    const int v18 = v7 != 0.0;
    const int v19 = (v17 != 0) & (v18 != 0);
    return v15 && v19;
}

RULE_FUNCTION void TYPED(AdamRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v23 = 1.0 - v4;
    const double v27 = 1.0 - v5;
    const double v33 = pow(v5, v1);
    const double v34 = 1.0 - v33;
    const double v35 = sqrt(v34);
    const double v38 = pow(v4, v1);
    const double v39 = 1.0 - v38;
    const double v40 = v0 / v39;
    const int v44 = 1e-12 <= v6;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v23);
    scalars[3] = (real)(v44 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v27);
    scalars[6] = (real)(1 / v35);
    scalars[7] = (real)(v6);
    scalars[8] = (real)(v40);
}

RULE_FUNCTION void TYPED(AdamRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v11 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v14 = values[3];
    const real v20 = scalars[0] * v11;
    const real v21 = MULTIPLY_ADD(v2, v3, v20);
    const real v24 = scalars[2] * v21;
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v24), scalars[3]);
    const real v28 = scalars[5] * v21;
    const real v29 = v28 * v21;
    const real v30 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v29), scalars[3]);
    const real v31 = ((v14 > v30) | (v14 != v14)) ? v14 : v30;
    const real v32 = TYPED(sqrt)(v31);
    const real v37 = MULTIPLY_ADD(v32, scalars[6], scalars[7]);
    const real v41 = v25 / v37;
    const real v43 = MULTIPLY_ADD(-scalars[8], v41, v11);
    values[0] = v43;
    values[1] = v25;
    values[2] = v30;
    values[3] = v31;
}

RULE_FUNCTION int TYPED(AdamaxRule_0_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const int v13 = v7 != 0.0;
    return !v13;
}

RULE_FUNCTION void TYPED(AdamaxRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v15 = 1.0 - v4;
    const double v22 = pow(v4, v1);
    const double v23 = 1.0 - v22;
    const double v24 = v0 / v23;
    const int v28 = 1e-24 <= v6;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v15);
    scalars[2] = (real)(v28 ? REAL_MIN : 0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v24);
}

RULE_FUNCTION void TYPED(AdamaxRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v11 = values[2];
    const real v12 = v2 * v3;
    const real v16 = scalars[1] * v12;
    const real v17 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v16), scalars[2]);
    const real v18 = scalars[3] * v11;
    const real v19 = TYPED(fabs)(v12);
    const real v20 = v19 + scalars[4];
    const real v21 = ((v18 > v20) | (v18 != v18)) ? v18 : v20;
    const real v25 = v17 / v21;
    const real v27 = MULTIPLY_ADD(-scalars[5], v25, v9);
    values[0] = v27;
    values[1] = v17;
    values[2] = v21;
}

RULE_FUNCTION int TYPED(AdamaxRule_1_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const int v13 = v7 != 0.0;
    return v13;
}

RULE_FUNCTION void TYPED(AdamaxRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v17 = 1.0 - v4;
    const double v24 = pow(v4, v1);
    const double v25 = 1.0 - v24;
    const double v26 = v0 / v25;
    const int v30 = 1e-24 <= v6;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v17);
    scalars[3] = (real)(v30 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v6);
    scalars[6] = (real)(v26);
}

RULE_FUNCTION void TYPED(AdamaxRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v11 = values[2];
    const real v14 = scalars[0] * v9;
    const real v15 = MULTIPLY_ADD(v2, v3, v14);
    const real v18 = scalars[2] * v15;
    const real v19 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v18), scalars[3]);
    const real v20 = scalars[4] * v11;
    const real v21 = TYPED(fabs)(v15);
    const real v22 = v21 + scalars[5];
    const real v23 = ((v20 > v22) | (v20 != v20)) ? v20 : v22;
    const real v27 = v19 / v23;
    const real v29 = MULTIPLY_ADD(-scalars[6], v27, v9);
    values[0] = v29;
    values[1] = v19;
    values[2] = v23;
}

RULE_FUNCTION int TYPED(LionRule_0_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const int v11 = v6 != 0.0;
    return !v11;
}

RULE_FUNCTION void TYPED(LionRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v13 = 1.0 - v4;
    const double v20 = 1.0 - v5;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v13);
    scalars[2] = (real)(v0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v20);
}

RULE_FUNCTION void TYPED(LionRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v8 = values[0];
    const real v9 = values[1];
    const real v10 = v2 * v3;
    const real v14 = scalars[1] * v10;
    const real v15 = MULTIPLY_ADD(scalars[0], v9, v14);
    const real v16 = v15 > 0 ? 1 : v15 < 0 ? -1 : v15;
    const real v18 = MULTIPLY_ADD(-scalars[2], v16, v8);
    const real v21 = scalars[4] * v10;
    const real v22 = MULTIPLY_ADD(scalars[3], v9, v21);
    values[0] = v18;
    values[1] = v22;
}

RULE_FUNCTION int TYPED(LionRule_1_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const int v11 = v6 != 0.0;
    return v11;
}

RULE_FUNCTION void TYPED(LionRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* weight_decay */;
    const double v12 = v0 * v6;
    const double v13 = 1.0 - v12;
    const double v16 = 1.0 - v4;
    const double v23 = 1.0 - v5;
    scalars[0] = (real)(v13);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v16);
    scalars[3] = (real)(v0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v23);
}

RULE_FUNCTION void TYPED(LionRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v8 = values[0];
    const real v9 = values[1];
    const real v10 = v2 * v3;
    const real v17 = scalars[2] * v10;
    const real v18 = MULTIPLY_ADD(scalars[1], v9, v17);
    const real v19 = v18 > 0 ? 1 : v18 < 0 ? -1 : v18;
    const real v20 = scalars[3] * v19;
    const real v21 = MULTIPLY_ADD(v8, scalars[0], -v20);
    const real v24 = scalars[5] * v10;
    const real v25 = MULTIPLY_ADD(scalars[4], v9, v24);
    values[0] = v21;
    values[1] = v25;
}

RULE_FUNCTION int TYPED(NAdamRule_0_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v9 = constants[5] /* decoupled_weight_decay */;
    const int v16 = v9 == 0.0;
    const int v17 = v7 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return !v18;
}

RULE_FUNCTION void TYPED(NAdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* momentum_decay */;
    const double v14 = numbers[0];
    const double v19 = v0 * v7;
    const double v20 = 1.0 - v19;
    const double v23 = 1.0 - v4;
    const double v27 = 1.0 - v5;
    const double v31 = v1 * v8;
    const double v32 = pow(0.96, v31);
    const double v33 = 0.5 * v32;
    const double v34 = 1.0 - v33;
    const double v35 = v4 * v34;
    const double v36 = v1 + 1.0;
    const double v37 = v36 * v8;
    const double v38 = pow(0.96, v37);
    const double v39 = 0.5 * v38;
    const double v40 = 1.0 - v39;
    const double v41 = v4 * v40;
    const double v42 = v14 * v35;
    const double v43 = 1.0 - v35;
    const double v44 = v0 * v43;
    const double v45 = 1.0 - v42;
    const double v46 = v44 / v45;
    const double v47 = v0 * v41;
    const double v48 = v42 * v41;
    const double v49 = 1.0 - v48;
    const double v50 = v47 / v49;
    const double v52 = pow(v5, v1);
    const double v53 = 1.0 - v52;
    const double v54 = sqrt(v53);
    const int v62 = 1e-12 <= v6;
    scalars[0] = (real)(v20);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v23);
    scalars[3] = (real)(v62 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v27);
    scalars[6] = (real)(1 / v54);
    scalars[7] = (real)(v6);
    scalars[8] = (real)(v46);
    scalars[9] = (real)(v50);
    numbers[0] = v42;
}

RULE_FUNCTION void TYPED(NAdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v11 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v15 = v2 * v3;
    const real v24 = scalars[2] * v15;
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v24), scalars[3]);
    const real v28 = scalars[5] * v15;
    const real v29 = v28 * v15;
    const real v30 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v29), scalars[3]);
    const real v51 = TYPED(sqrt)(v30);
    const real v56 = MULTIPLY_ADD(v51, scalars[6], scalars[7]);
    const real v58 = scalars[9] * v25;
    const real v59 = MULTIPLY_ADD(scalars[8], v15, v58);
    const real v60 = v59 / v56;
    const real v61 = MULTIPLY_ADD(v11, scalars[0], -v60);
    values[0] = v61;
    values[1] = v25;
    values[2] = v30;
}

RULE_FUNCTION int TYPED(NAdamRule_1_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v9 = constants[5] /* decoupled_weight_decay */;
    const int v16 = v9 == 0.0;
    const int v17 = v7 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return v18;
}

RULE_FUNCTION void TYPED(NAdamRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* momentum_decay */;
    const double v14 = numbers[0];
    const double v22 = 1.0 - v4;
    const double v26 = 1.0 - v5;
    const double v30 = v1 * v8;
    const double v31 = pow(0.96, v30);
    const double v32 = 0.5 * v31;
    const double v33 = 1.0 - v32;
    const double v34 = v4 * v33;
    const double v35 = v1 + 1.0;
    const double v36 = v35 * v8;
    const double v37 = pow(0.96, v36);
    const double v38 = 0.5 * v37;
    const double v39 = 1.0 - v38;
    const double v40 = v4 * v39;
    const double v41 = v14 * v34;
    const double v42 = 1.0 - v34;
    const double v43 = v0 * v42;
    const double v44 = 1.0 - v41;
    const double v45 = v43 / v44;
    const double v46 = v0 * v40;
    const double v47 = v41 * v40;
    const double v48 = 1.0 - v47;
    const double v49 = v46 / v48;
    const double v51 = pow(v5, v1);
    const double v52 = 1.0 - v51;
    const double v53 = sqrt(v52);
    const int v61 = 1e-12 <= v6;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v22);
    scalars[3] = (real)(v61 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v26);
    scalars[6] = (real)(1 / v53);
    scalars[7] = (real)(v6);
    scalars[8] = (real)(v45);
    scalars[9] = (real)(v49);
    numbers[0] = v41;
}

RULE_FUNCTION void TYPED(NAdamRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v11 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v19 = scalars[0] * v11;
    const real v20 = MULTIPLY_ADD(v2, v3, v19);
    const real v23 = scalars[2] * v20;
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v23), scalars[3]);
    const real v27 = scalars[5] * v20;
    const real v28 = v27 * v20;
    const real v29 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v28), scalars[3]);
    const real v50 = TYPED(sqrt)(v29);
    const real v55 = MULTIPLY_ADD(v50, scalars[6], scalars[7]);
    const real v57 = scalars[9] * v24;
    const real v58 = MULTIPLY_ADD(scalars[8], v20, v57);
    const real v59 = v58 / v55;
    const real v60 = v11 - v59;
    values[0] = v60;
    values[1] = v24;
    values[2] = v29;
}

RULE_FUNCTION int TYPED(RAdamRule_0_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* decoupled_weight_decay */;
    const int v14 = v8 == 0.0;
    const int v15 = v7 != 0.0;
    const int v16 = (v14 != 0) & (v15 != 0);
    return !v16;
}

RULE_FUNCTION void TYPED(RAdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v17 = v0 * v7;
    const double v18 = 1.0 - v17;
    const double v21 = 1.0 - v4;
    const double v25 = 1.0 - v5;
    const double v29 = pow(v5, v1);
    const double v30 = 1.0 - v29;
    const double v31 = 2.0 / v25;
    const double v32 = v31 - 1.0;
    const double v33 = 2.0 * v1;
    const double v34 = v33 * v29;
    const double v35 = v34 / v30;
    const double v36 = v32 - v35;
    const int v37 = 5.0 < v36;
    const int v38 = 5.0 < v1;
    const int v39 = (v37 != 0) & (v38 != 0);
    const double v40 = v36 - 4.0;
    const double v41 = v36 - 2.0;
    const double v42 = v40 * v41;
    const double v43 = v42 * v32;
    const double v44 = v32 - 4.0;
    const double v45 = v32 - 2.0;
    const double v46 = v44 * v45;
    const double v47 = v46 * v36;
    const double v48 = v43 / v47;
    const double v49 = pow(v4, v1);
    const double v50 = 1.0 - v49;
    const double v51 = v0 / v50;
    const double v52 = v48 * v30;
    const double v53 = v39 ? v52 : 1.0;
    const double v54 = sqrt(v53);
    const double v55 = v51 * v54;
    const double v57 = v39 ? 1.0 : 0.0;
    const double v59 = v39 ? v6 : 1.0;
    const int v64 = 1e-12 <= v6;
    scalars[0] = (real)(v18);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v21);
    scalars[3] = (real)(v64 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v25);
    scalars[6] = (real)(v57);
    scalars[7] = (real)(v59);
    scalars[8] = (real)(v55);
}

RULE_FUNCTION void TYPED(RAdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v13 = v2 * v3;
    const real v22 = scalars[2] * v13;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v22), scalars[3]);
    const real v26 = scalars[5] * v13;
    const real v27 = v26 * v13;
    const real v28 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v27), scalars[3]);
    const real v56 = TYPED(sqrt)(v28);
    const real v60 = MULTIPLY_ADD(v56, scalars[6], scalars[7]);
    const real v61 = v23 / v60;
    const real v62 = scalars[8] * v61;
    const real v63 = MULTIPLY_ADD(v10, scalars[0], -v62);
    values[0] = v63;
    values[1] = v23;
    values[2] = v28;
}

RULE_FUNCTION int TYPED(RAdamRule_1_applies)(const double *constants) {
    const double v7 = constants[3] /* weight_decay */;
    const double v8 = constants[4] /* decoupled_weight_decay */;
    const int v14 = v8 == 0.0;
    const int v15 = v7 != 0.0;
    const int v16 = (v14 != 0) & (v15 != 0);
    return v16;
}

RULE_FUNCTION void TYPED(RAdamRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v7 = constants[3] /* weight_decay */;
    const double v20 = 1.0 - v4;
    const double v24 = 1.0 - v5;
    const double v28 = pow(v5, v1);
    const double v29 = 1.0 - v28;
    const double v30 = 2.0 / v24;
    const double v31 = v30 - 1.0;
    const double v32 = 2.0 * v1;
    const double v33 = v32 * v28;
    const double v34 = v33 / v29;
    const double v35 = v31 - v34;
    const int v36 = 5.0 < v35;
    const int v37 = 5.0 < v1;
    const int v38 = (v36 != 0) & (v37 != 0);
    const double v39 = v35 - 4.0;
    const double v40 = v35 - 2.0;
    const double v41 = v39 * v40;
    const double v42 = v41 * v31;
    const double v43 = v31 - 4.0;
    const double v44 = v31 - 2.0;
    const double v45 = v43 * v44;
    const double v46 = v45 * v35;
    const double v47 = v42 / v46;
    const double v48 = pow(v4, v1);
    const double v49 = 1.0 - v48;
    const double v50 = v0 / v49;
    const double v51 = v47 * v29;
    const double v52 = v38 ? v51 : 1.0;
    const double v53 = sqrt(v52);
    const double v54 = v50 * v53;
    const double v56 = v38 ? 1.0 : 0.0;
    const double v58 = v38 ? v6 : 1.0;
    const int v63 = 1e-12 <= v6;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v20);
    scalars[3] = (real)(v63 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v24);
    scalars[6] = (real)(v56);
    scalars[7] = (real)(v58);
    scalars[8] = (real)(v54);
}

RULE_FUNCTION void TYPED(RAdamRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v17 = scalars[0] * v10;
    const real v18 = MULTIPLY_ADD(v2, v3, v17);
    const real v21 = scalars[2] * v18;
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v21), scalars[3]);
    const real v25 = scalars[5] * v18;
    const real v26 = v25 * v18;
    const real v27 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v26), scalars[3]);
    const real v55 = TYPED(sqrt)(v27);
    const real v59 = MULTIPLY_ADD(v55, scalars[6], scalars[7]);
    const real v60 = v22 / v59;
    const real v62 = MULTIPLY_ADD(-scalars[8], v60, v10);
    values[0] = v62;
    values[1] = v22;
    values[2] = v27;
}

RULE_FUNCTION int TYPED(RmsPropRule_0_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v12 = v7 != 0.0;
    const int v13 = v8 != 0.0;
    const int v15 = v6 != 0.0;
    return !v12 && !v13 && !v15;
}

RULE_FUNCTION void TYPED(RmsPropRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v17 = 1.0 - v4;
    const int v26 = 1e-12 <= v5;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v17);
    scalars[2] = (real)(v26 ? REAL_MIN : 0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v14 = v2 * v3;
    const real v18 = scalars[1] * v14;
    const real v19 = v18 * v14;
    const real v20 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v19), scalars[2]);
    const real v21 = TYPED(sqrt)(v20);
    const real v22 = v21 + scalars[3];
    const real v23 = v14 / v22;
    const real v25 = MULTIPLY_ADD(-scalars[4], v23, v10);
    values[0] = v25;
    values[1] = v20;
}

RULE_FUNCTION int TYPED(RmsPropRule_1_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v12 = v7 != 0.0;
    const int v13 = v8 != 0.0;
    const int v15 = v6 != 0.0;
    return !v12 && !v13 && v15;
}

RULE_FUNCTION void TYPED(RmsPropRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v6 = constants[2] /* weight_decay */;
    const double v19 = 1.0 - v4;
    const int v28 = 1e-12 <= v5;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v19);
    scalars[3] = (real)(v28 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v14 = v2 * v3;
    const real v17 = MULTIPLY_ADD(scalars[0], v10, v14);
    const real v20 = scalars[2] * v17;
    const real v21 = v20 * v17;
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v21), scalars[3]);
    const real v23 = TYPED(sqrt)(v22);
    const real v24 = v23 + scalars[4];
    const real v25 = v17 / v24;
    const real v27 = MULTIPLY_ADD(-scalars[5], v25, v10);
    values[0] = v27;
    values[1] = v22;
}

RULE_FUNCTION int TYPED(RmsPropRule_2_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v13 = v7 != 0.0;
    const int v14 = v8 != 0.0;
    const int v16 = v6 != 0.0;
    return !v13 && v14 && !v16;
}

RULE_FUNCTION void TYPED(RmsPropRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v18 = 1.0 - v4;
    const int v32 = 1e-12 <= v5;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v18);
    scalars[2] = (real)(v32 ? REAL_MIN : 0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v15 = v2 * v3;
    const real v19 = scalars[1] * v15;
    const real v20 = v19 * v15;
    const real v21 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v20), scalars[2]);
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[0], v12, v19), scalars[2]);
    const real v25 = MULTIPLY_ADD(-v23, v23, v21);
    const real v26 = (((real)0.0 > v25) | ((real)0.0 != (real)0.0)) ? (real)0.0 : v25;
    const real v27 = TYPED(sqrt)(v26);
    const real v28 = v27 + scalars[3];
    const real v29 = v15 / v28;
    const real v31 = MULTIPLY_ADD(-scalars[4], v29, v10);
    values[0] = v31;
    values[1] = v21;
    values[2] = v23;
}

RULE_FUNCTION int TYPED(RmsPropRule_3_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v13 = v7 != 0.0;
    const int v14 = v8 != 0.0;
    const int v16 = v6 != 0.0;
    return !v13 && v14 && v16;
}

RULE_FUNCTION void TYPED(RmsPropRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v6 = constants[2] /* weight_decay */;
    const double v20 = 1.0 - v4;
    const int v34 = 1e-12 <= v5;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v20);
    scalars[3] = (real)(v34 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v15 = v2 * v3;
    const real v18 = MULTIPLY_ADD(scalars[0], v10, v15);
    const real v21 = scalars[2] * v18;
    const real v22 = v21 * v18;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v22), scalars[3]);
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v21), scalars[3]);
    const real v27 = MULTIPLY_ADD(-v25, v25, v23);
    const real v28 = (((real)0.0 > v27) | ((real)0.0 != (real)0.0)) ? (real)0.0 : v27;
    const real v29 = TYPED(sqrt)(v28);
    const real v30 = v29 + scalars[4];
    const real v31 = v18 / v30;
    const real v33 = MULTIPLY_ADD(-scalars[5], v31, v10);
    values[0] = v33;
    values[1] = v23;
    values[2] = v25;
}

RULE_FUNCTION int TYPED(RmsPropRule_4_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v13 = v7 != 0.0;
    const int v14 = v8 != 0.0;
    const int v16 = v6 != 0.0;
    return v13 && !v14 && !v16;
}

RULE_FUNCTION void TYPED(RmsPropRule_4_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v7 = constants[3] /* momentum */;
    const double v18 = 1.0 - v4;
    const int v29 = 1e-12 <= v5;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v18);
    scalars[2] = (real)(v29 ? REAL_MIN : 0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v7);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_4_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v15 = v2 * v3;
    const real v19 = scalars[1] * v15;
    const real v20 = v19 * v15;
    const real v21 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v20), scalars[2]);
    const real v22 = TYPED(sqrt)(v21);
    const real v23 = v22 + scalars[3];
    const real v24 = v15 / v23;
    const real v26 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v24), scalars[2]);
    const real v28 = MULTIPLY_ADD(-scalars[5], v26, v10);
    values[0] = v28;
    values[1] = v21;
    values[2] = v26;
}

RULE_FUNCTION int TYPED(RmsPropRule_5_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v13 = v7 != 0.0;
    const int v14 = v8 != 0.0;
    const int v16 = v6 != 0.0;
    return v13 && !v14 && v16;
}

RULE_FUNCTION void TYPED(RmsPropRule_5_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v20 = 1.0 - v4;
    const int v31 = 1e-12 <= v5;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v20);
    scalars[3] = (real)(v31 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v7);
    scalars[6] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_5_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v15 = v2 * v3;
    const real v18 = MULTIPLY_ADD(scalars[0], v10, v15);
    const real v21 = scalars[2] * v18;
    const real v22 = v21 * v18;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v22), scalars[3]);
    const real v24 = TYPED(sqrt)(v23);
    const real v25 = v24 + scalars[4];
    const real v26 = v18 / v25;
    const real v28 = FLUSHED(MULTIPLY_ADD(scalars[5], v12, v26), scalars[3]);
    const real v30 = MULTIPLY_ADD(-scalars[6], v28, v10);
    values[0] = v30;
    values[1] = v23;
    values[2] = v28;
}

RULE_FUNCTION int TYPED(RmsPropRule_6_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v14 = v7 != 0.0;
    const int v15 = v8 != 0.0;
    const int v17 = v6 != 0.0;
    return v14 && v15 && !v17;
}

RULE_FUNCTION void TYPED(RmsPropRule_6_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v7 = constants[3] /* momentum */;
    const double v19 = 1.0 - v4;
    const int v35 = 1e-12 <= v5;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v19);
    scalars[2] = (real)(v35 ? REAL_MIN : 0);
    scalars[3] = (real)(v5);
    scalars[4] = (real)(v7);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_6_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v13 = values[3];
    const real v16 = v2 * v3;
    const real v20 = scalars[1] * v16;
    const real v21 = v20 * v16;
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v21), scalars[2]);
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[0], v13, v20), scalars[2]);
    const real v26 = MULTIPLY_ADD(-v24, v24, v22);
    const real v27 = (((real)0.0 > v26) | ((real)0.0 != (real)0.0)) ? (real)0.0 : v26;
    const real v28 = TYPED(sqrt)(v27);
    const real v29 = v28 + scalars[3];
    const real v30 = v16 / v29;
    const real v32 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v30), scalars[2]);
    const real v34 = MULTIPLY_ADD(-scalars[5], v32, v10);
    values[0] = v34;
    values[1] = v22;
    values[2] = v32;
    values[3] = v24;
}

RULE_FUNCTION int TYPED(RmsPropRule_7_applies)(const double *constants) {
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v8 = constants[4] /* centered */;
    const int v14 = v7 != 0.0;
    const int v15 = v8 != 0.0;
    const int v17 = v6 != 0.0;
    return v14 && v15 && v17;
}

RULE_FUNCTION void TYPED(RmsPropRule_7_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* alpha */;
    const double v5 = constants[1] /* eps */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* momentum */;
    const double v21 = 1.0 - v4;
    const int v37 = 1e-12 <= v5;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(v21);
    scalars[3] = (real)(v37 ? REAL_MIN : 0);
    scalars[4] = (real)(v5);
    scalars[5] = (real)(v7);
    scalars[6] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_7_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v10 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v13 = values[3];
    const real v16 = v2 * v3;
    const real v19 = MULTIPLY_ADD(scalars[0], v10, v16);
    const real v22 = scalars[2] * v19;
    const real v23 = v22 * v19;
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v23), scalars[3]);
    const real v26 = FLUSHED(MULTIPLY_ADD(scalars[1], v13, v22), scalars[3]);
    const real v28 = MULTIPLY_ADD(-v26, v26, v24);
    const real v29 = (((real)0.0 > v28) | ((real)0.0 != (real)0.0)) ? (real)0.0 : v28;
    const real v30 = TYPED(sqrt)(v29);
    const real v31 = v30 + scalars[4];
    const real v32 = v19 / v31;
    const real v34 = FLUSHED(MULTIPLY_ADD(scalars[5], v12, v32), scalars[3]);
    const real v36 = MULTIPLY_ADD(-scalars[6], v34, v10);
    values[0] = v36;
    values[1] = v24;
    values[2] = v34;
    values[3] = v26;
}

RULE_FUNCTION int TYPED(RpropRule_0_applies)(const double *constants) {
    return 1;
}

RULE_FUNCTION void TYPED(RpropRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* etas[0] */;
    const double v5 = constants[1] /* etas[1] */;
    const double v6 = constants[2] /* step_sizes[0] */;
    const double v7 = constants[3] /* step_sizes[1] */;
    const int v13 = v1 == 1.0;
    scalars[0] = (real)(v13);
    scalars[1] = (real)(v0);
    scalars[2] = (real)(v5);
    scalars[3] = (real)(v4);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v7);
}

RULE_FUNCTION void TYPED(RpropRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v11 = values[2];
    const real v12 = v2 * v3;
    const real v14 = scalars[0] ? scalars[1] : v11;
    const real v15 = v12 * v10;
    const int v16 = (real)0.0 < v15;
    const real v17 = v16 ? scalars[2] : (real)1.0;
    const real v18 = v14 * v17;
    const int v19 = v15 < (real)0.0;
    const real v20 = v19 ? scalars[3] : (real)1.0;
    const real v21 = v18 * v20;
    const real v22 = ((scalars[4] > v21) | (scalars[4] != scalars[4])) ? scalars[4] : v21;
    const real v23 = ((scalars[5] < v22) | (scalars[5] != scalars[5])) ? scalars[5] : v22;
    const real v24 = v19 ? (real)0.0 : v12;
    const real v25 = v24 > 0 ? 1 : v24 < 0 ? -1 : v24;
    const real v27 = MULTIPLY_ADD(-v25, v23, v9);
    values[0] = v27;
    values[1] = v24;
    values[2] = v23;
}

RULE_FUNCTION int TYPED(SgdRule_0_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v6 = constants[2] /* weight_decay */;
    const int v10 = v4 != 0.0;
    const int v12 = v6 != 0.0;
    return !v10 && !v12;
}

RULE_FUNCTION void TYPED(SgdRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    scalars[0] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v11 = v2 * v3;
    const real v14 = MULTIPLY_ADD(-scalars[0], v11, v9);
    values[0] = v14;
}

RULE_FUNCTION int TYPED(SgdRule_1_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v6 = constants[2] /* weight_decay */;
    const int v10 = v4 != 0.0;
    const int v12 = v6 != 0.0;
    return !v10 && v12;
}

RULE_FUNCTION void TYPED(SgdRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v6 = constants[2] /* weight_decay */;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v13 = scalars[0] * v9;
    const real v14 = MULTIPLY_ADD(v2, v3, v13);
    const real v16 = MULTIPLY_ADD(-scalars[1], v14, v9);
    values[0] = v16;
}

RULE_FUNCTION int TYPED(SgdRule_2_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v14 = v5 != 0.0;
    const int v17 = v7 != 0.0;
    return v11 && !v13 && !v14 && !v17;
}

RULE_FUNCTION void TYPED(SgdRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* momentum */;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(1.0 ? REAL_MIN : 0);
    scalars[2] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v12 = v2 * v3;
    const real v16 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v12), scalars[1]);
    const real v19 = MULTIPLY_ADD(-scalars[2], v16, v9);
    values[0] = v19;
    values[1] = v16;
}

RULE_FUNCTION int TYPED(SgdRule_3_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v14 = v5 != 0.0;
    const int v17 = v7 != 0.0;
    return v11 && !v13 && !v14 && v17;
}

RULE_FUNCTION void TYPED(SgdRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* momentum */;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(1.0 ? REAL_MIN : 0);
    scalars[2] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v12 = v2 * v3;
    const real v16 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v12), scalars[1]);
    const real v19 = MULTIPLY_ADD(scalars[0], v16, v12);
    const real v21 = MULTIPLY_ADD(-scalars[2], v19, v9);
    values[0] = v21;
    values[1] = v16;
}

RULE_FUNCTION int TYPED(SgdRule_4_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v14 = v5 != 0.0;
    const int v21 = v7 != 0.0;
    return v11 && !v13 && v14 && !v21;
}

RULE_FUNCTION void TYPED(SgdRule_4_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const int v15 = v1 == 1.0;
    const double v16 = 1.0 - v5;
    const double v17 = v15 ? 1.0 : v16;
    scalars[0] = (real)(v17);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(1.0 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_4_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v12 = v2 * v3;
    const real v18 = v12 * scalars[0];
    const real v20 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v18), scalars[2]);
    const real v23 = MULTIPLY_ADD(-scalars[3], v20, v9);
    values[0] = v23;
    values[1] = v20;
}

RULE_FUNCTION int TYPED(SgdRule_5_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v14 = v5 != 0.0;
    const int v21 = v7 != 0.0;
    return v11 && !v13 && v14 && v21;
}

RULE_FUNCTION void TYPED(SgdRule_5_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const int v15 = v1 == 1.0;
    const double v16 = 1.0 - v5;
    const double v17 = v15 ? 1.0 : v16;
    scalars[0] = (real)(v17);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(1.0 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_5_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v12 = v2 * v3;
    const real v18 = v12 * scalars[0];
    const real v20 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v18), scalars[2]);
    const real v23 = MULTIPLY_ADD(scalars[1], v20, v12);
    const real v25 = MULTIPLY_ADD(-scalars[3], v23, v9);
    values[0] = v25;
    values[1] = v20;
}

RULE_FUNCTION int TYPED(SgdRule_6_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v16 = v5 != 0.0;
    const int v19 = v7 != 0.0;
    return v11 && v13 && !v16 && !v19;
}

RULE_FUNCTION void TYPED(SgdRule_6_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* momentum */;
    const double v6 = constants[2] /* weight_decay */;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(1.0 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_6_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v14 = scalars[0] * v9;
    const real v15 = MULTIPLY_ADD(v2, v3, v14);
    const real v18 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v15), scalars[2]);
    const real v21 = MULTIPLY_ADD(-scalars[3], v18, v9);
    values[0] = v21;
    values[1] = v18;
}

RULE_FUNCTION int TYPED(SgdRule_7_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v16 = v5 != 0.0;
    const int v19 = v7 != 0.0;
    return v11 && v13 && !v16 && v19;
}

RULE_FUNCTION void TYPED(SgdRule_7_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v4 = constants[0] /* momentum */;
    const double v6 = constants[2] /* weight_decay */;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v4);
    scalars[2] = (real)(1.0 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_7_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v14 = scalars[0] * v9;
    const real v15 = MULTIPLY_ADD(v2, v3, v14);
    const real v18 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v15), scalars[2]);
    const real v21 = MULTIPLY_ADD(scalars[1], v18, v15);
    const real v23 = MULTIPLY_ADD(-scalars[3], v21, v9);
    values[0] = v23;
    values[1] = v18;
}

RULE_FUNCTION int TYPED(SgdRule_8_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v16 = v5 != 0.0;
    const int v23 = v7 != 0.0;
    return v11 && v13 && v16 && !v23;
}

RULE_FUNCTION void TYPED(SgdRule_8_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const int v17 = v1 == 1.0;
    const double v18 = 1.0 - v5;
    const double v19 = v17 ? 1.0 : v18;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v19);
    scalars[2] = (real)(v4);
    scalars[3] = (real)(1.0 ? REAL_MIN : 0);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_8_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v14 = scalars[0] * v9;
    const real v15 = MULTIPLY_ADD(v2, v3, v14);
    const real v20 = v15 * scalars[1];
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[2], v10, v20), scalars[3]);
    const real v25 = MULTIPLY_ADD(-scalars[4], v22, v9);
    values[0] = v25;
    values[1] = v22;
}

RULE_FUNCTION int TYPED(SgdRule_9_applies)(const double *constants) {
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const double v7 = constants[3] /* nesterov */;
    const int v11 = v4 != 0.0;
    const int v13 = v6 != 0.0;
    const int v16 = v5 != 0.0;
    const int v23 = v7 != 0.0;
    return v11 && v13 && v16 && v23;
}

RULE_FUNCTION void TYPED(SgdRule_9_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* momentum */;
    const double v5 = constants[1] /* dampening */;
    const double v6 = constants[2] /* weight_decay */;
    const int v17 = v1 == 1.0;
    const double v18 = 1.0 - v5;
    const double v19 = v17 ? 1.0 : v18;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v19);
    scalars[2] = (real)(v4);
    scalars[3] = (real)(1.0 ? REAL_MIN : 0);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_9_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v9 = values[0];
    const real v10 = values[1];
    const real v14 = scalars[0] * v9;
    const real v15 = MULTIPLY_ADD(v2, v3, v14);
    const real v20 = v15 * scalars[1];
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[2], v10, v20), scalars[3]);
    const real v25 = MULTIPLY_ADD(scalars[2], v22, v15);
    const real v27 = MULTIPLY_ADD(-scalars[4], v25, v9);
    values[0] = v27;
    values[1] = v22;
}

RULE_FUNCTION int TYPED(SparseAdamRule_0_applies)(const double *constants) {
    return 1;
}

RULE_FUNCTION void TYPED(SparseAdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v4 = constants[0] /* betas[0] */;
    const double v5 = constants[1] /* betas[1] */;
    const double v6 = constants[2] /* eps */;
    const double v13 = 1.0 - v4;
    const double v17 = 1.0 - v5;
    const double v21 = pow(v5, v1);
    const double v22 = 1.0 - v21;
    const double v23 = sqrt(v22);
    const double v24 = v0 * v23;
    const double v25 = pow(v4, v1);
    const double v26 = 1.0 - v25;
    const double v27 = v24 / v26;
    scalars[0] = (real)(v4);
    scalars[1] = (real)(v13);
    scalars[2] = (real)(v5);
    scalars[3] = (real)(v17);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v27);
}

RULE_FUNCTION void TYPED(SparseAdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = grad;
    const real v3 = scale;
    const real v8 = values[0];
    const real v9 = values[1];
    const real v10 = values[2];
    const real v11 = v2 * v3;
    const real v14 = scalars[1] * v11;
    const real v15 = MULTIPLY_ADD(scalars[0], v9, v14);
    const real v18 = scalars[3] * v11;
    const real v19 = v18 * v11;
    const real v20 = MULTIPLY_ADD(scalars[2], v10, v19);
    const real v28 = TYPED(sqrt)(v20);
    const real v29 = v28 + scalars[4];
    const real v30 = v15 / v29;
    const real v32 = MULTIPLY_ADD(-scalars[5], v30, v8);
    values[0] = v32;
    values[1] = v15;
    values[2] = v20;
}
