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
    const double v8 = constants[3] /* weight_decay */;
    return v8 == 0;
}

RULE_FUNCTION void TYPED(AsgdRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v11 = numbers[0];
    const double v12 = numbers[1];
    const double v5 = constants[0] /* lambd */;
    const double v6 = constants[1] /* alpha */;
    const double v7 = constants[2] /* t0 */;
    const double v14 = 1;
    const int v15 = v1 == 1.0;
    const double v16 = v0 * v14;
    const double v17 = v15 ? v16 : v11;
    const double v18 = v5 * v17;
    const double v19 = 1.0 - v18;
    const int v23 = v12 == 1.0;
    const double v24 = 0.0 * v14;
    const double v25 = v23 ? v24 : v14;
    const double v30 = v5 * v0;
    const double v31 = v30 * v1;
    const double v32 = 1.0 + v31;
    const double v33 = pow(v32, v6);
    const double v34 = v0 / v33;
    const double v35 = v1 - v7;
    const double v36 = 1;
    const double v37 = ((v35 > v36) | (v35 != v35)) ? v35 : v36;
    const double v38 = 1.0 / v37;
    scalars[0] = (real)(v19);
    scalars[1] = (real)(v17);
    scalars[2] = (real)(v25);
    scalars[3] = (real)(v12);
    numbers[0] = v34;
    numbers[1] = v38;
}

RULE_FUNCTION void TYPED(AsgdRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = v3 * v4;
    const real v21 = scalars[1] * v13;
    const real v22 = MULTIPLY_ADD(v2, scalars[0], -v21);
    const real v27 = MULTIPLY_ADD(-v10, scalars[2], v22);
    const real v28 = v27 * scalars[3];
    const real v29 = MULTIPLY_ADD(v10, scalars[2], v28);
    values[0] = v22;
    values[1] = v29;
}

RULE_FUNCTION int TYPED(AsgdRule_1_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    return v8 != 0;
}

RULE_FUNCTION void TYPED(AsgdRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v11 = numbers[0];
    const double v12 = numbers[1];
    const double v5 = constants[0] /* lambd */;
    const double v6 = constants[1] /* alpha */;
    const double v7 = constants[2] /* t0 */;
    const double v8 = constants[3] /* weight_decay */;
    const double v14 = 1;
    const int v15 = v1 == 1.0;
    const double v16 = v0 * v14;
    const double v17 = v15 ? v16 : v11;
    const double v20 = v5 * v17;
    const double v21 = 1.0 - v20;
    const int v25 = v12 == 1.0;
    const double v26 = 0.0 * v14;
    const double v27 = v25 ? v26 : v14;
    const double v32 = v5 * v0;
    const double v33 = v32 * v1;
    const double v34 = 1.0 + v33;
    const double v35 = pow(v34, v6);
    const double v36 = v0 / v35;
    const double v37 = v1 - v7;
    const double v38 = 1;
    const double v39 = ((v37 > v38) | (v37 != v37)) ? v37 : v38;
    const double v40 = 1.0 / v39;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v21);
    scalars[2] = (real)(v17);
    scalars[3] = (real)(v27);
    scalars[4] = (real)(v12);
    numbers[0] = v36;
    numbers[1] = v40;
}

RULE_FUNCTION void TYPED(AsgdRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v18 = scalars[0] * v2;
    const real v19 = MULTIPLY_ADD(v3, v4, v18);
    const real v23 = scalars[2] * v19;
    const real v24 = MULTIPLY_ADD(v2, scalars[1], -v23);
    const real v29 = MULTIPLY_ADD(-v10, scalars[3], v24);
    const real v30 = v29 * scalars[4];
    const real v31 = MULTIPLY_ADD(v10, scalars[3], v30);
    values[0] = v24;
    values[1] = v31;
}

RULE_FUNCTION int TYPED(AdadeltaRule_0_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    return v7 == 0;
}

RULE_FUNCTION void TYPED(AdadeltaRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* rho */;
    const double v6 = constants[1] /* eps */;
    const double v13 = 1.0 - v5;
    const double v26 = 1.0 - v5;
    const int v30 = v6 >= 1e-24;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v13);
    scalars[2] = (real)(v30 ? REAL_MIN : 0);
    scalars[3] = (real)(v6);
    scalars[4] = (real)(v0);
    scalars[5] = (real)(v26);
}

RULE_FUNCTION void TYPED(AdadeltaRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v9 = values[1];
    const real v10 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v14 = scalars[1] * v11;
    const real v15 = v14 * v11;
    const real v16 = FLUSHED(MULTIPLY_ADD(scalars[0], v9, v15), scalars[2]);
    const real v17 = v10 + scalars[3];
    const real v18 = TYPED(sqrt)(v17);
    const real v19 = v16 + scalars[3];
    const real v20 = TYPED(sqrt)(v19);
    const real v21 = v18 / v20;
    const real v22 = v21 * v11;
    const real v24 = MULTIPLY_ADD(-scalars[4], v22, v2);
    const real v27 = scalars[5] * v22;
    const real v28 = v27 * v22;
    const real v29 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v28), scalars[2]);
    values[0] = v24;
    values[1] = v16;
    values[2] = v29;
}

RULE_FUNCTION int TYPED(AdadeltaRule_1_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    return v7 != 0;
}

RULE_FUNCTION void TYPED(AdadeltaRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* rho */;
    const double v6 = constants[1] /* eps */;
    const double v7 = constants[2] /* weight_decay */;
    const double v15 = 1.0 - v5;
    const double v28 = 1.0 - v5;
    const int v32 = v6 >= 1e-24;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v15);
    scalars[3] = (real)(v32 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v0);
    scalars[6] = (real)(v28);
}

RULE_FUNCTION void TYPED(AdadeltaRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v9 = values[1];
    const real v10 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v16 = scalars[2] * v13;
    const real v17 = v16 * v13;
    const real v18 = FLUSHED(MULTIPLY_ADD(scalars[1], v9, v17), scalars[3]);
    const real v19 = v10 + scalars[4];
    const real v20 = TYPED(sqrt)(v19);
    const real v21 = v18 + scalars[4];
    const real v22 = TYPED(sqrt)(v21);
    const real v23 = v20 / v22;
    const real v24 = v23 * v13;
    const real v26 = MULTIPLY_ADD(-scalars[5], v24, v2);
    const real v29 = scalars[6] * v24;
    const real v30 = v29 * v24;
    const real v31 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v30), scalars[3]);
    values[0] = v26;
    values[1] = v18;
    values[2] = v31;
}

RULE_FUNCTION int TYPED(AdagradRule_0_applies)(const double *constants) {
    const double v5 = constants[0] /* lr_decay */;
    const double v6 = constants[1] /* weight_decay */;
    return v6 == 0 && v5 == 0;
}

RULE_FUNCTION void TYPED(AdagradRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v8 = constants[3] /* eps */;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v0);
}

RULE_FUNCTION void TYPED(AdagradRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v13 = MULTIPLY_ADD(v11, v11, v10);
    const real v14 = TYPED(sqrt)(v13);
    const real v15 = v14 + scalars[0];
    const real v16 = v11 / v15;
    const real v18 = MULTIPLY_ADD(-scalars[1], v16, v2);
    values[0] = v18;
    values[1] = v13;
}

RULE_FUNCTION int TYPED(AdagradRule_1_applies)(const double *constants) {
    const double v5 = constants[0] /* lr_decay */;
    const double v6 = constants[1] /* weight_decay */;
    return v6 == 0 && v5 != 0;
}

RULE_FUNCTION void TYPED(AdagradRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* lr_decay */;
    const double v8 = constants[3] /* eps */;
    const double v14 = v1 - 1.0;
    const double v15 = v14 * v5;
    const double v16 = 1.0 + v15;
    const double v17 = v0 / v16;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v17);
}

RULE_FUNCTION void TYPED(AdagradRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v13 = MULTIPLY_ADD(v11, v11, v10);
    const real v18 = TYPED(sqrt)(v13);
    const real v19 = v18 + scalars[0];
    const real v20 = v11 / v19;
    const real v22 = MULTIPLY_ADD(-scalars[1], v20, v2);
    values[0] = v22;
    values[1] = v13;
}

RULE_FUNCTION int TYPED(AdagradRule_2_applies)(const double *constants) {
    const double v5 = constants[0] /* lr_decay */;
    const double v6 = constants[1] /* weight_decay */;
    return v6 != 0 && v5 == 0;
}

RULE_FUNCTION void TYPED(AdagradRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v6 = constants[1] /* weight_decay */;
    const double v8 = constants[3] /* eps */;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v8);
    scalars[2] = (real)(v0);
}

RULE_FUNCTION void TYPED(AdagradRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v15 = MULTIPLY_ADD(v13, v13, v10);
    const real v16 = TYPED(sqrt)(v15);
    const real v17 = v16 + scalars[1];
    const real v18 = v13 / v17;
    const real v20 = MULTIPLY_ADD(-scalars[2], v18, v2);
    values[0] = v20;
    values[1] = v15;
}

RULE_FUNCTION int TYPED(AdagradRule_3_applies)(const double *constants) {
    const double v5 = constants[0] /* lr_decay */;
    const double v6 = constants[1] /* weight_decay */;
    return v6 != 0 && v5 != 0;
}

RULE_FUNCTION void TYPED(AdagradRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* lr_decay */;
    const double v6 = constants[1] /* weight_decay */;
    const double v8 = constants[3] /* eps */;
    const double v16 = v1 - 1.0;
    const double v17 = v16 * v5;
    const double v18 = 1.0 + v17;
    const double v19 = v0 / v18;
    scalars[0] = (real)(v6);
    scalars[1] = (real)(v8);
    scalars[2] = (real)(v19);
}

RULE_FUNCTION void TYPED(AdagradRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v15 = MULTIPLY_ADD(v13, v13, v10);
    const real v20 = TYPED(sqrt)(v15);
    const real v21 = v20 + scalars[1];
    const real v22 = v13 / v21;
    const real v24 = MULTIPLY_ADD(-scalars[2], v22, v2);
    values[0] = v24;
    values[1] = v15;
}

RULE_FUNCTION int TYPED(AdamRule_0_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* amsgrad */;
    const double v10 = constants[5] /* decoupled_weight_decay */;
    const int v15 = v10 == 0.0;
    const int v16 = v8 != 0.0;
    const int v17 = (v15 != 0) & (v16 != 0);
    return v9 == 0 && v17 == 0;
}

RULE_FUNCTION void TYPED(AdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v18 = v0 * v8;
    const double v19 = 1.0 - v18;
    const double v22 = 1.0 - v5;
    const double v26 = 1.0 - v6;
    const double v31 = pow(v6, v1);
    const double v32 = 1.0 - v31;
    const double v33 = sqrt(v32);
    const double v36 = pow(v5, v1);
    const double v37 = 1.0 - v36;
    const double v38 = v0 / v37;
    const int v42 = v7 >= 1e-12;
    scalars[0] = (real)(v19);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v22);
    scalars[3] = (real)(v42 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v26);
    scalars[6] = (real)(1 / v33);
    scalars[7] = (real)(v7);
    scalars[8] = (real)(v38);
}

RULE_FUNCTION void TYPED(AdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v14 = v3 * v4;
    const real v23 = scalars[2] * v14;
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v23), scalars[3]);
    const real v27 = scalars[5] * v14;
    const real v28 = v27 * v14;
    const real v29 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v28), scalars[3]);
    const real v30 = TYPED(sqrt)(v29);
    const real v35 = MULTIPLY_ADD(v30, scalars[6], scalars[7]);
    const real v39 = v24 / v35;
    const real v40 = scalars[8] * v39;
    const real v41 = MULTIPLY_ADD(v2, scalars[0], -v40);
    values[0] = v41;
    values[1] = v24;
    values[2] = v29;
}

RULE_FUNCTION int TYPED(AdamRule_1_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* amsgrad */;
    const double v10 = constants[5] /* decoupled_weight_decay */;
    const int v15 = v10 == 0.0;
    const int v16 = v8 != 0.0;
    const int v17 = (v15 != 0) & (v16 != 0);
    return v9 == 0 && v17 != 0;
}

RULE_FUNCTION void TYPED(AdamRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v21 = 1.0 - v5;
    const double v25 = 1.0 - v6;
    const double v30 = pow(v6, v1);
    const double v31 = 1.0 - v30;
    const double v32 = sqrt(v31);
    const double v35 = pow(v5, v1);
    const double v36 = 1.0 - v35;
    const double v37 = v0 / v36;
    const int v41 = v7 >= 1e-12;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v21);
    scalars[3] = (real)(v41 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v25);
    scalars[6] = (real)(1 / v32);
    scalars[7] = (real)(v7);
    scalars[8] = (real)(v37);
}

RULE_FUNCTION void TYPED(AdamRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v18 = scalars[0] * v2;
    const real v19 = MULTIPLY_ADD(v3, v4, v18);
    const real v22 = scalars[2] * v19;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v22), scalars[3]);
    const real v26 = scalars[5] * v19;
    const real v27 = v26 * v19;
    const real v28 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v27), scalars[3]);
    const real v29 = TYPED(sqrt)(v28);
    const real v34 = MULTIPLY_ADD(v29, scalars[6], scalars[7]);
    const real v38 = v23 / v34;
    const real v40 = MULTIPLY_ADD(-scalars[8], v38, v2);
    values[0] = v40;
    values[1] = v23;
    values[2] = v28;
}

RULE_FUNCTION int TYPED(AdamRule_2_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* amsgrad */;
    const double v10 = constants[5] /* decoupled_weight_decay */;
    const int v16 = v10 == 0.0;
    const int v17 = v8 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return v9 != 0 && v18 == 0;
}

RULE_FUNCTION void TYPED(AdamRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v19 = v0 * v8;
    const double v20 = 1.0 - v19;
    const double v23 = 1.0 - v5;
    const double v27 = 1.0 - v6;
    const double v33 = pow(v6, v1);
    const double v34 = 1.0 - v33;
    const double v35 = sqrt(v34);
    const double v38 = pow(v5, v1);
    const double v39 = 1.0 - v38;
    const double v40 = v0 / v39;
    const int v44 = v7 >= 1e-12;
    scalars[0] = (real)(v20);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v23);
    scalars[3] = (real)(v44 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v27);
    scalars[6] = (real)(1 / v35);
    scalars[7] = (real)(v7);
    scalars[8] = (real)(v40);
}

RULE_FUNCTION void TYPED(AdamRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v14 = values[3];
    const real v3 = grad;
    const real v4 = scale;
    const real v15 = v3 * v4;
    const real v24 = scalars[2] * v15;
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v24), scalars[3]);
    const real v28 = scalars[5] * v15;
    const real v29 = v28 * v15;
    const real v30 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v29), scalars[3]);
    const real v31 = ((v14 > v30) | (v14 != v14)) ? v14 : v30;
    const real v32 = TYPED(sqrt)(v31);
    const real v37 = MULTIPLY_ADD(v32, scalars[6], scalars[7]);
    const real v41 = v25 / v37;
    const real v42 = scalars[8] * v41;
    const real v43 = MULTIPLY_ADD(v2, scalars[0], -v42);
    values[0] = v43;
    values[1] = v25;
    values[2] = v30;
    values[3] = v31;
}

RULE_FUNCTION int TYPED(AdamRule_3_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* amsgrad */;
    const double v10 = constants[5] /* decoupled_weight_decay */;
    const int v16 = v10 == 0.0;
    const int v17 = v8 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return v9 != 0 && v18 != 0;
}

RULE_FUNCTION void TYPED(AdamRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v22 = 1.0 - v5;
    const double v26 = 1.0 - v6;
    const double v32 = pow(v6, v1);
    const double v33 = 1.0 - v32;
    const double v34 = sqrt(v33);
    const double v37 = pow(v5, v1);
    const double v38 = 1.0 - v37;
    const double v39 = v0 / v38;
    const int v43 = v7 >= 1e-12;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v22);
    scalars[3] = (real)(v43 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v26);
    scalars[6] = (real)(1 / v34);
    scalars[7] = (real)(v7);
    scalars[8] = (real)(v39);
}

RULE_FUNCTION void TYPED(AdamRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v14 = values[3];
    const real v3 = grad;
    const real v4 = scale;
    const real v19 = scalars[0] * v2;
    const real v20 = MULTIPLY_ADD(v3, v4, v19);
    const real v23 = scalars[2] * v20;
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v23), scalars[3]);
    const real v27 = scalars[5] * v20;
    const real v28 = v27 * v20;
    const real v29 = FLUSHED(MULTIPLY_ADD(scalars[4], v13, v28), scalars[3]);
    const real v30 = ((v14 > v29) | (v14 != v14)) ? v14 : v29;
    const real v31 = TYPED(sqrt)(v30);
    const real v36 = MULTIPLY_ADD(v31, scalars[6], scalars[7]);
    const real v40 = v24 / v36;
    const real v42 = MULTIPLY_ADD(-scalars[8], v40, v2);
    values[0] = v42;
    values[1] = v24;
    values[2] = v29;
    values[3] = v30;
}

RULE_FUNCTION int TYPED(AdamaxRule_0_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    return v8 == 0;
}

RULE_FUNCTION void TYPED(AdamaxRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v14 = 1.0 - v5;
    const double v21 = pow(v5, v1);
    const double v22 = 1.0 - v21;
    const double v23 = v0 / v22;
    const int v27 = v7 >= 1e-24;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v14);
    scalars[2] = (real)(v27 ? REAL_MIN : 0);
    scalars[3] = (real)(v6);
    scalars[4] = (real)(v7);
    scalars[5] = (real)(v23);
}

RULE_FUNCTION void TYPED(AdamaxRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v11 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = v3 * v4;
    const real v15 = scalars[1] * v12;
    const real v16 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v15), scalars[2]);
    const real v17 = scalars[3] * v11;
    const real v18 = TYPED(fabs)(v12);
    const real v19 = v18 + scalars[4];
    const real v20 = ((v17 > v19) | (v17 != v17)) ? v17 : v19;
    const real v24 = v16 / v20;
    const real v26 = MULTIPLY_ADD(-scalars[5], v24, v2);
    values[0] = v26;
    values[1] = v16;
    values[2] = v20;
}

RULE_FUNCTION int TYPED(AdamaxRule_1_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    return v8 != 0;
}

RULE_FUNCTION void TYPED(AdamaxRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v16 = 1.0 - v5;
    const double v23 = pow(v5, v1);
    const double v24 = 1.0 - v23;
    const double v25 = v0 / v24;
    const int v29 = v7 >= 1e-24;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v16);
    scalars[3] = (real)(v29 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v7);
    scalars[6] = (real)(v25);
}

RULE_FUNCTION void TYPED(AdamaxRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v11 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = scalars[0] * v2;
    const real v14 = MULTIPLY_ADD(v3, v4, v13);
    const real v17 = scalars[2] * v14;
    const real v18 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v17), scalars[3]);
    const real v19 = scalars[4] * v11;
    const real v20 = TYPED(fabs)(v14);
    const real v21 = v20 + scalars[5];
    const real v22 = ((v19 > v21) | (v19 != v19)) ? v19 : v21;
    const real v26 = v18 / v22;
    const real v28 = MULTIPLY_ADD(-scalars[6], v26, v2);
    values[0] = v28;
    values[1] = v18;
    values[2] = v22;
}

RULE_FUNCTION int TYPED(LionRule_0_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    return v7 == 0;
}

RULE_FUNCTION void TYPED(LionRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v12 = 1.0 - v5;
    const double v19 = 1.0 - v6;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v12);
    scalars[2] = (real)(v0);
    scalars[3] = (real)(v6);
    scalars[4] = (real)(v19);
}

RULE_FUNCTION void TYPED(LionRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v9 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v10 = v3 * v4;
    const real v13 = scalars[1] * v10;
    const real v14 = MULTIPLY_ADD(scalars[0], v9, v13);
    const real v15 = v14 > 0 ? 1 : v14 < 0 ? -1 : v14;
    const real v17 = MULTIPLY_ADD(-scalars[2], v15, v2);
    const real v20 = scalars[4] * v10;
    const real v21 = MULTIPLY_ADD(scalars[3], v9, v20);
    values[0] = v17;
    values[1] = v21;
}

RULE_FUNCTION int TYPED(LionRule_1_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    return v7 != 0;
}

RULE_FUNCTION void TYPED(LionRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* weight_decay */;
    const double v11 = v0 * v7;
    const double v12 = 1.0 - v11;
    const double v15 = 1.0 - v5;
    const double v22 = 1.0 - v6;
    scalars[0] = (real)(v12);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v15);
    scalars[3] = (real)(v0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v22);
}

RULE_FUNCTION void TYPED(LionRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v9 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v10 = v3 * v4;
    const real v16 = scalars[2] * v10;
    const real v17 = MULTIPLY_ADD(scalars[1], v9, v16);
    const real v18 = v17 > 0 ? 1 : v17 < 0 ? -1 : v17;
    const real v19 = scalars[3] * v18;
    const real v20 = MULTIPLY_ADD(v2, scalars[0], -v19);
    const real v23 = scalars[5] * v10;
    const real v24 = MULTIPLY_ADD(scalars[4], v9, v23);
    values[0] = v20;
    values[1] = v24;
}

RULE_FUNCTION int TYPED(NAdamRule_0_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v10 = constants[5] /* decoupled_weight_decay */;
    const int v16 = v10 == 0.0;
    const int v17 = v8 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return v18 == 0;
}

RULE_FUNCTION void TYPED(NAdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v14 = numbers[0];
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* momentum_decay */;
    const double v19 = v0 * v8;
    const double v20 = 1.0 - v19;
    const double v23 = 1.0 - v5;
    const double v27 = 1.0 - v6;
    const double v31 = v1 * v9;
    const double v32 = pow(0.96, v31);
    const double v33 = 0.5 * v32;
    const double v34 = 1.0 - v33;
    const double v35 = v5 * v34;
    const double v36 = v1 + 1.0;
    const double v37 = v36 * v9;
    const double v38 = pow(0.96, v37);
    const double v39 = 0.5 * v38;
    const double v40 = 1.0 - v39;
    const double v41 = v5 * v40;
    const double v42 = v14 * v35;
    const double v43 = 1.0 - v35;
    const double v44 = v0 * v43;
    const double v45 = 1.0 - v42;
    const double v46 = v44 / v45;
    const double v47 = v0 * v41;
    const double v48 = v42 * v41;
    const double v49 = 1.0 - v48;
    const double v50 = v47 / v49;
    const double v52 = pow(v6, v1);
    const double v53 = 1.0 - v52;
    const double v54 = sqrt(v53);
    const int v62 = v7 >= 1e-12;
    const double v63 = v1 * v9;
    const double v64 = pow(0.96, v63);
    const double v65 = 0.5 * v64;
    const double v66 = 1.0 - v65;
    const double v67 = v5 * v66;
    const double v68 = v14 * v67;
    scalars[0] = (real)(v20);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v23);
    scalars[3] = (real)(v62 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v27);
    scalars[6] = (real)(1 / v54);
    scalars[7] = (real)(v7);
    scalars[8] = (real)(v46);
    scalars[9] = (real)(v50);
    numbers[0] = v68;
}

RULE_FUNCTION void TYPED(NAdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v15 = v3 * v4;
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
    const real v61 = MULTIPLY_ADD(v2, scalars[0], -v60);
    values[0] = v61;
    values[1] = v25;
    values[2] = v30;
}

RULE_FUNCTION int TYPED(NAdamRule_1_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v10 = constants[5] /* decoupled_weight_decay */;
    const int v16 = v10 == 0.0;
    const int v17 = v8 != 0.0;
    const int v18 = (v16 != 0) & (v17 != 0);
    return v18 != 0;
}

RULE_FUNCTION void TYPED(NAdamRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v14 = numbers[0];
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* momentum_decay */;
    const double v22 = 1.0 - v5;
    const double v26 = 1.0 - v6;
    const double v30 = v1 * v9;
    const double v31 = pow(0.96, v30);
    const double v32 = 0.5 * v31;
    const double v33 = 1.0 - v32;
    const double v34 = v5 * v33;
    const double v35 = v1 + 1.0;
    const double v36 = v35 * v9;
    const double v37 = pow(0.96, v36);
    const double v38 = 0.5 * v37;
    const double v39 = 1.0 - v38;
    const double v40 = v5 * v39;
    const double v41 = v14 * v34;
    const double v42 = 1.0 - v34;
    const double v43 = v0 * v42;
    const double v44 = 1.0 - v41;
    const double v45 = v43 / v44;
    const double v46 = v0 * v40;
    const double v47 = v41 * v40;
    const double v48 = 1.0 - v47;
    const double v49 = v46 / v48;
    const double v51 = pow(v6, v1);
    const double v52 = 1.0 - v51;
    const double v53 = sqrt(v52);
    const int v61 = v7 >= 1e-12;
    const double v62 = v1 * v9;
    const double v63 = pow(0.96, v62);
    const double v64 = 0.5 * v63;
    const double v65 = 1.0 - v64;
    const double v66 = v5 * v65;
    const double v67 = v14 * v66;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v22);
    scalars[3] = (real)(v61 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v26);
    scalars[6] = (real)(1 / v53);
    scalars[7] = (real)(v7);
    scalars[8] = (real)(v45);
    scalars[9] = (real)(v49);
    numbers[0] = v67;
}

RULE_FUNCTION void TYPED(NAdamRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v12 = values[1];
    const real v13 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v19 = scalars[0] * v2;
    const real v20 = MULTIPLY_ADD(v3, v4, v19);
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
    const real v60 = v2 - v59;
    values[0] = v60;
    values[1] = v24;
    values[2] = v29;
}

RULE_FUNCTION int TYPED(RAdamRule_0_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* decoupled_weight_decay */;
    const int v14 = v9 == 0.0;
    const int v15 = v8 != 0.0;
    const int v16 = (v14 != 0) & (v15 != 0);
    return v16 == 0;
}

RULE_FUNCTION void TYPED(RAdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v17 = v0 * v8;
    const double v18 = 1.0 - v17;
    const double v21 = 1.0 - v5;
    const double v25 = 1.0 - v6;
    const double v29 = 1;
    const double v30 = pow(v6, v1);
    const double v31 = 1.0 - v30;
    const double v32 = 1.0 - v6;
    const double v33 = 2.0 / v32;
    const double v34 = v33 - 1.0;
    const double v35 = 2.0 * v1;
    const double v36 = pow(v6, v1);
    const double v37 = v35 * v36;
    const double v38 = v37 / v31;
    const double v39 = v34 - v38;
    const int v40 = v39 > 5.0;
    const int v41 = v1 > 5.0;
    const int v42 = (v40 != 0) & (v41 != 0);
    const double v43 = v39 - 4.0;
    const double v44 = v39 - 2.0;
    const double v45 = v43 * v44;
    const double v46 = v45 * v34;
    const double v47 = v34 - 4.0;
    const double v48 = v34 - 2.0;
    const double v49 = v47 * v48;
    const double v50 = v49 * v39;
    const double v51 = v46 / v50;
    const double v52 = pow(v5, v1);
    const double v53 = 1.0 - v52;
    const double v54 = v0 / v53;
    const double v55 = v51 * v31;
    const double v56 = v42 ? v55 : v29;
    const double v57 = sqrt(v56);
    const double v58 = v54 * v57;
    const double v60 = 0.0 * v29;
    const double v61 = v42 ? v29 : v60;
    const double v63 = v7 * v29;
    const double v64 = v42 ? v63 : v29;
    const int v69 = v7 >= 1e-12;
    scalars[0] = (real)(v18);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v21);
    scalars[3] = (real)(v69 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v25);
    scalars[6] = (real)(v61);
    scalars[7] = (real)(v64);
    scalars[8] = (real)(v58);
}

RULE_FUNCTION void TYPED(RAdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = v3 * v4;
    const real v22 = scalars[2] * v13;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v22), scalars[3]);
    const real v26 = scalars[5] * v13;
    const real v27 = v26 * v13;
    const real v28 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v27), scalars[3]);
    const real v59 = TYPED(sqrt)(v28);
    const real v65 = MULTIPLY_ADD(v59, scalars[6], scalars[7]);
    const real v66 = v23 / v65;
    const real v67 = scalars[8] * v66;
    const real v68 = MULTIPLY_ADD(v2, scalars[0], -v67);
    values[0] = v68;
    values[1] = v23;
    values[2] = v28;
}

RULE_FUNCTION int TYPED(RAdamRule_1_applies)(const double *constants) {
    const double v8 = constants[3] /* weight_decay */;
    const double v9 = constants[4] /* decoupled_weight_decay */;
    const int v14 = v9 == 0.0;
    const int v15 = v8 != 0.0;
    const int v16 = (v14 != 0) & (v15 != 0);
    return v16 != 0;
}

RULE_FUNCTION void TYPED(RAdamRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v8 = constants[3] /* weight_decay */;
    const double v20 = 1.0 - v5;
    const double v24 = 1.0 - v6;
    const double v28 = 1;
    const double v29 = pow(v6, v1);
    const double v30 = 1.0 - v29;
    const double v31 = 1.0 - v6;
    const double v32 = 2.0 / v31;
    const double v33 = v32 - 1.0;
    const double v34 = 2.0 * v1;
    const double v35 = pow(v6, v1);
    const double v36 = v34 * v35;
    const double v37 = v36 / v30;
    const double v38 = v33 - v37;
    const int v39 = v38 > 5.0;
    const int v40 = v1 > 5.0;
    const int v41 = (v39 != 0) & (v40 != 0);
    const double v42 = v38 - 4.0;
    const double v43 = v38 - 2.0;
    const double v44 = v42 * v43;
    const double v45 = v44 * v33;
    const double v46 = v33 - 4.0;
    const double v47 = v33 - 2.0;
    const double v48 = v46 * v47;
    const double v49 = v48 * v38;
    const double v50 = v45 / v49;
    const double v51 = pow(v5, v1);
    const double v52 = 1.0 - v51;
    const double v53 = v0 / v52;
    const double v54 = v50 * v30;
    const double v55 = v41 ? v54 : v28;
    const double v56 = sqrt(v55);
    const double v57 = v53 * v56;
    const double v59 = 0.0 * v28;
    const double v60 = v41 ? v28 : v59;
    const double v62 = v7 * v28;
    const double v63 = v41 ? v62 : v28;
    const int v68 = v7 >= 1e-12;
    scalars[0] = (real)(v8);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v20);
    scalars[3] = (real)(v68 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v24);
    scalars[6] = (real)(v60);
    scalars[7] = (real)(v63);
    scalars[8] = (real)(v57);
}

RULE_FUNCTION void TYPED(RAdamRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v17 = scalars[0] * v2;
    const real v18 = MULTIPLY_ADD(v3, v4, v17);
    const real v21 = scalars[2] * v18;
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v21), scalars[3]);
    const real v25 = scalars[5] * v18;
    const real v26 = v25 * v18;
    const real v27 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v26), scalars[3]);
    const real v58 = TYPED(sqrt)(v27);
    const real v64 = MULTIPLY_ADD(v58, scalars[6], scalars[7]);
    const real v65 = v22 / v64;
    const real v67 = MULTIPLY_ADD(-scalars[8], v65, v2);
    values[0] = v67;
    values[1] = v22;
    values[2] = v27;
}

RULE_FUNCTION int TYPED(RmsPropRule_0_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 == 0 && v9 == 0 && v7 == 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v14 = 1.0 - v5;
    const int v23 = v6 >= 1e-12;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v14);
    scalars[2] = (real)(v23 ? REAL_MIN : 0);
    scalars[3] = (real)(v6);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = v3 * v4;
    const real v15 = scalars[1] * v12;
    const real v16 = v15 * v12;
    const real v17 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v16), scalars[2]);
    const real v18 = TYPED(sqrt)(v17);
    const real v19 = v18 + scalars[3];
    const real v20 = v12 / v19;
    const real v22 = MULTIPLY_ADD(-scalars[4], v20, v2);
    values[0] = v22;
    values[1] = v17;
}

RULE_FUNCTION int TYPED(RmsPropRule_1_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 == 0 && v9 == 0 && v7 != 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v7 = constants[2] /* weight_decay */;
    const double v16 = 1.0 - v5;
    const int v25 = v6 >= 1e-12;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v16);
    scalars[3] = (real)(v25 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = v3 * v4;
    const real v14 = MULTIPLY_ADD(scalars[0], v2, v12);
    const real v17 = scalars[2] * v14;
    const real v18 = v17 * v14;
    const real v19 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v18), scalars[3]);
    const real v20 = TYPED(sqrt)(v19);
    const real v21 = v20 + scalars[4];
    const real v22 = v14 / v21;
    const real v24 = MULTIPLY_ADD(-scalars[5], v22, v2);
    values[0] = v24;
    values[1] = v19;
}

RULE_FUNCTION int TYPED(RmsPropRule_2_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 == 0 && v9 != 0 && v7 == 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v15 = 1.0 - v5;
    const double v20 = 1.0 - v5;
    const double v25 = 0;
    const int v32 = v6 >= 1e-12;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v15);
    scalars[2] = (real)(v32 ? REAL_MIN : 0);
    scalars[3] = (real)(v20);
    scalars[4] = (real)(v25);
    scalars[5] = (real)(v6);
    scalars[6] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = v3 * v4;
    const real v16 = scalars[1] * v13;
    const real v17 = v16 * v13;
    const real v18 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v17), scalars[2]);
    const real v21 = scalars[3] * v13;
    const real v22 = FLUSHED(MULTIPLY_ADD(scalars[0], v12, v21), scalars[2]);
    const real v24 = MULTIPLY_ADD(-v22, v22, v18);
    const real v26 = ((v24 > scalars[4]) | (v24 != v24)) ? v24 : scalars[4];
    const real v27 = TYPED(sqrt)(v26);
    const real v28 = v27 + scalars[5];
    const real v29 = v13 / v28;
    const real v31 = MULTIPLY_ADD(-scalars[6], v29, v2);
    values[0] = v31;
    values[1] = v18;
    values[2] = v22;
}

RULE_FUNCTION int TYPED(RmsPropRule_3_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 == 0 && v9 != 0 && v7 != 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v7 = constants[2] /* weight_decay */;
    const double v17 = 1.0 - v5;
    const double v22 = 1.0 - v5;
    const double v27 = 0;
    const int v34 = v6 >= 1e-12;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v17);
    scalars[3] = (real)(v34 ? REAL_MIN : 0);
    scalars[4] = (real)(v22);
    scalars[5] = (real)(v27);
    scalars[6] = (real)(v6);
    scalars[7] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = v3 * v4;
    const real v15 = MULTIPLY_ADD(scalars[0], v2, v13);
    const real v18 = scalars[2] * v15;
    const real v19 = v18 * v15;
    const real v20 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v19), scalars[3]);
    const real v23 = scalars[4] * v15;
    const real v24 = FLUSHED(MULTIPLY_ADD(scalars[1], v12, v23), scalars[3]);
    const real v26 = MULTIPLY_ADD(-v24, v24, v20);
    const real v28 = ((v26 > scalars[5]) | (v26 != v26)) ? v26 : scalars[5];
    const real v29 = TYPED(sqrt)(v28);
    const real v30 = v29 + scalars[6];
    const real v31 = v15 / v30;
    const real v33 = MULTIPLY_ADD(-scalars[7], v31, v2);
    values[0] = v33;
    values[1] = v20;
    values[2] = v24;
}

RULE_FUNCTION int TYPED(RmsPropRule_4_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 != 0 && v9 == 0 && v7 == 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_4_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v8 = constants[3] /* momentum */;
    const double v15 = 1.0 - v5;
    const int v26 = v6 >= 1e-12;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v15);
    scalars[2] = (real)(v26 ? REAL_MIN : 0);
    scalars[3] = (real)(v6);
    scalars[4] = (real)(v8);
    scalars[5] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_4_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = v3 * v4;
    const real v16 = scalars[1] * v13;
    const real v17 = v16 * v13;
    const real v18 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v17), scalars[2]);
    const real v19 = TYPED(sqrt)(v18);
    const real v20 = v19 + scalars[3];
    const real v21 = v13 / v20;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[4], v12, v21), scalars[2]);
    const real v25 = MULTIPLY_ADD(-scalars[5], v23, v2);
    values[0] = v25;
    values[1] = v18;
    values[2] = v23;
}

RULE_FUNCTION int TYPED(RmsPropRule_5_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 != 0 && v9 == 0 && v7 != 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_5_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v17 = 1.0 - v5;
    const int v28 = v6 >= 1e-12;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v17);
    scalars[3] = (real)(v28 ? REAL_MIN : 0);
    scalars[4] = (real)(v6);
    scalars[5] = (real)(v8);
    scalars[6] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_5_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v13 = v3 * v4;
    const real v15 = MULTIPLY_ADD(scalars[0], v2, v13);
    const real v18 = scalars[2] * v15;
    const real v19 = v18 * v15;
    const real v20 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v19), scalars[3]);
    const real v21 = TYPED(sqrt)(v20);
    const real v22 = v21 + scalars[4];
    const real v23 = v15 / v22;
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[5], v12, v23), scalars[3]);
    const real v27 = MULTIPLY_ADD(-scalars[6], v25, v2);
    values[0] = v27;
    values[1] = v20;
    values[2] = v25;
}

RULE_FUNCTION int TYPED(RmsPropRule_6_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 != 0 && v9 != 0 && v7 == 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_6_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v8 = constants[3] /* momentum */;
    const double v16 = 1.0 - v5;
    const double v21 = 1.0 - v5;
    const double v26 = 0;
    const int v35 = v6 >= 1e-12;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v16);
    scalars[2] = (real)(v35 ? REAL_MIN : 0);
    scalars[3] = (real)(v21);
    scalars[4] = (real)(v26);
    scalars[5] = (real)(v6);
    scalars[6] = (real)(v8);
    scalars[7] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_6_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v13 = values[3];
    const real v3 = grad;
    const real v4 = scale;
    const real v14 = v3 * v4;
    const real v17 = scalars[1] * v14;
    const real v18 = v17 * v14;
    const real v19 = FLUSHED(MULTIPLY_ADD(scalars[0], v11, v18), scalars[2]);
    const real v22 = scalars[3] * v14;
    const real v23 = FLUSHED(MULTIPLY_ADD(scalars[0], v13, v22), scalars[2]);
    const real v25 = MULTIPLY_ADD(-v23, v23, v19);
    const real v27 = ((v25 > scalars[4]) | (v25 != v25)) ? v25 : scalars[4];
    const real v28 = TYPED(sqrt)(v27);
    const real v29 = v28 + scalars[5];
    const real v30 = v14 / v29;
    const real v32 = FLUSHED(MULTIPLY_ADD(scalars[6], v12, v30), scalars[2]);
    const real v34 = MULTIPLY_ADD(-scalars[7], v32, v2);
    values[0] = v34;
    values[1] = v19;
    values[2] = v32;
    values[3] = v23;
}

RULE_FUNCTION int TYPED(RmsPropRule_7_applies)(const double *constants) {
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v9 = constants[4] /* centered */;
    return v8 != 0 && v9 != 0 && v7 != 0;
}

RULE_FUNCTION void TYPED(RmsPropRule_7_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* alpha */;
    const double v6 = constants[1] /* eps */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* momentum */;
    const double v18 = 1.0 - v5;
    const double v23 = 1.0 - v5;
    const double v28 = 0;
    const int v37 = v6 >= 1e-12;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v18);
    scalars[3] = (real)(v37 ? REAL_MIN : 0);
    scalars[4] = (real)(v23);
    scalars[5] = (real)(v28);
    scalars[6] = (real)(v6);
    scalars[7] = (real)(v8);
    scalars[8] = (real)(v0);
}

RULE_FUNCTION void TYPED(RmsPropRule_7_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v11 = values[1];
    const real v12 = values[2];
    const real v13 = values[3];
    const real v3 = grad;
    const real v4 = scale;
    const real v14 = v3 * v4;
    const real v16 = MULTIPLY_ADD(scalars[0], v2, v14);
    const real v19 = scalars[2] * v16;
    const real v20 = v19 * v16;
    const real v21 = FLUSHED(MULTIPLY_ADD(scalars[1], v11, v20), scalars[3]);
    const real v24 = scalars[4] * v16;
    const real v25 = FLUSHED(MULTIPLY_ADD(scalars[1], v13, v24), scalars[3]);
    const real v27 = MULTIPLY_ADD(-v25, v25, v21);
    const real v29 = ((v27 > scalars[5]) | (v27 != v27)) ? v27 : scalars[5];
    const real v30 = TYPED(sqrt)(v29);
    const real v31 = v30 + scalars[6];
    const real v32 = v16 / v31;
    const real v34 = FLUSHED(MULTIPLY_ADD(scalars[7], v12, v32), scalars[3]);
    const real v36 = MULTIPLY_ADD(-scalars[8], v34, v2);
    values[0] = v36;
    values[1] = v21;
    values[2] = v34;
    values[3] = v25;
}

RULE_FUNCTION int TYPED(RpropRule_0_applies)(const double *constants) {
    return 1;
}

RULE_FUNCTION void TYPED(RpropRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* etas[0] */;
    const double v6 = constants[1] /* etas[1] */;
    const double v7 = constants[2] /* step_sizes[0] */;
    const double v8 = constants[3] /* step_sizes[1] */;
    const double v13 = 1;
    const int v14 = v1 == 1.0;
    const double v15 = v0 * v13;
    const double v19 = v6 * v13;
    const double v23 = v5 * v13;
    const double v28 = 0.0 * v13;
    scalars[0] = (real)(v14);
    scalars[1] = (real)(v15);
    scalars[2] = (real)(v19);
    scalars[3] = (real)(v13);
    scalars[4] = (real)(v23);
    scalars[5] = (real)(v7);
    scalars[6] = (real)(v8);
    scalars[7] = (real)(v28);
}

RULE_FUNCTION void TYPED(RpropRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v11 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = v3 * v4;
    const real v16 = scalars[0] ? scalars[1] : v11;
    const real v17 = v12 * v10;
    const int v18 = v17 > (real)0.0;
    const real v20 = v18 ? scalars[2] : scalars[3];
    const real v21 = v16 * v20;
    const int v22 = v17 < (real)0.0;
    const real v24 = v22 ? scalars[4] : scalars[3];
    const real v25 = v21 * v24;
    const real v26 = v25 < scalars[5] ? scalars[5] : v25 > scalars[6] ? scalars[6] : v25;
    const int v27 = v17 < (real)0.0;
    const real v29 = v27 ? scalars[7] : v12;
    const real v30 = v29 > 0 ? 1 : v29 < 0 ? -1 : v29;
    const real v32 = MULTIPLY_ADD(-v30, v26, v2);
    values[0] = v32;
    values[1] = v29;
    values[2] = v26;
}

RULE_FUNCTION int TYPED(SgdRule_0_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v7 = constants[2] /* weight_decay */;
    return v5 == 0 && v7 == 0;
}

RULE_FUNCTION void TYPED(SgdRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    scalars[0] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v3 = grad;
    const real v4 = scale;
    const real v10 = v3 * v4;
    const real v12 = MULTIPLY_ADD(-scalars[0], v10, v2);
    values[0] = v12;
}

RULE_FUNCTION int TYPED(SgdRule_1_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v7 = constants[2] /* weight_decay */;
    return v5 == 0 && v7 != 0;
}

RULE_FUNCTION void TYPED(SgdRule_1_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v7 = constants[2] /* weight_decay */;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_1_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = scalars[0] * v2;
    const real v12 = MULTIPLY_ADD(v3, v4, v11);
    const real v14 = MULTIPLY_ADD(-scalars[1], v12, v2);
    values[0] = v14;
}

RULE_FUNCTION int TYPED(SgdRule_2_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 == 0 && v6 == 0 && v8 == 0;
}

RULE_FUNCTION void TYPED(SgdRule_2_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* momentum */;
    const int v16 = 1.0;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v16 ? REAL_MIN : 0);
    scalars[2] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_2_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v13 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v11), scalars[1]);
    const real v15 = MULTIPLY_ADD(-scalars[2], v13, v2);
    values[0] = v15;
    values[1] = v13;
}

RULE_FUNCTION int TYPED(SgdRule_3_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 == 0 && v6 == 0 && v8 != 0;
}

RULE_FUNCTION void TYPED(SgdRule_3_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* momentum */;
    const int v18 = 1.0;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v18 ? REAL_MIN : 0);
    scalars[2] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_3_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v13 = FLUSHED(MULTIPLY_ADD(scalars[0], v10, v11), scalars[1]);
    const real v15 = MULTIPLY_ADD(scalars[0], v13, v11);
    const real v17 = MULTIPLY_ADD(-scalars[2], v15, v2);
    values[0] = v17;
    values[1] = v13;
}

RULE_FUNCTION int TYPED(SgdRule_4_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 == 0 && v6 != 0 && v8 == 0;
}

RULE_FUNCTION void TYPED(SgdRule_4_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v12 = 1;
    const int v13 = v1 == 1.0;
    const double v14 = 1.0 - v6;
    const double v15 = v14 * v12;
    const double v16 = v13 ? v12 : v15;
    const int v22 = 1.0;
    scalars[0] = (real)(v16);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v22 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_4_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v17 = v11 * scalars[0];
    const real v19 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v17), scalars[2]);
    const real v21 = MULTIPLY_ADD(-scalars[3], v19, v2);
    values[0] = v21;
    values[1] = v19;
}

RULE_FUNCTION int TYPED(SgdRule_5_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 == 0 && v6 != 0 && v8 != 0;
}

RULE_FUNCTION void TYPED(SgdRule_5_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v12 = 1;
    const int v13 = v1 == 1.0;
    const double v14 = 1.0 - v6;
    const double v15 = v14 * v12;
    const double v16 = v13 ? v12 : v15;
    const int v24 = 1.0;
    scalars[0] = (real)(v16);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v24 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_5_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v17 = v11 * scalars[0];
    const real v19 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v17), scalars[2]);
    const real v21 = MULTIPLY_ADD(scalars[1], v19, v11);
    const real v23 = MULTIPLY_ADD(-scalars[3], v21, v2);
    values[0] = v23;
    values[1] = v19;
}

RULE_FUNCTION int TYPED(SgdRule_6_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 != 0 && v6 == 0 && v8 == 0;
}

RULE_FUNCTION void TYPED(SgdRule_6_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* momentum */;
    const double v7 = constants[2] /* weight_decay */;
    const int v18 = 1.0;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v18 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_6_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v15 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v13), scalars[2]);
    const real v17 = MULTIPLY_ADD(-scalars[3], v15, v2);
    values[0] = v17;
    values[1] = v15;
}

RULE_FUNCTION int TYPED(SgdRule_7_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 != 0 && v6 == 0 && v8 != 0;
}

RULE_FUNCTION void TYPED(SgdRule_7_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v5 = constants[0] /* momentum */;
    const double v7 = constants[2] /* weight_decay */;
    const int v20 = 1.0;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v5);
    scalars[2] = (real)(v20 ? REAL_MIN : 0);
    scalars[3] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_7_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v15 = FLUSHED(MULTIPLY_ADD(scalars[1], v10, v13), scalars[2]);
    const real v17 = MULTIPLY_ADD(scalars[1], v15, v13);
    const real v19 = MULTIPLY_ADD(-scalars[3], v17, v2);
    values[0] = v19;
    values[1] = v15;
}

RULE_FUNCTION int TYPED(SgdRule_8_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 != 0 && v6 != 0 && v8 == 0;
}

RULE_FUNCTION void TYPED(SgdRule_8_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v14 = 1;
    const int v15 = v1 == 1.0;
    const double v16 = 1.0 - v6;
    const double v17 = v16 * v14;
    const double v18 = v15 ? v14 : v17;
    const int v24 = 1.0;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v18);
    scalars[2] = (real)(v5);
    scalars[3] = (real)(v24 ? REAL_MIN : 0);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_8_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v19 = v13 * scalars[1];
    const real v21 = FLUSHED(MULTIPLY_ADD(scalars[2], v10, v19), scalars[3]);
    const real v23 = MULTIPLY_ADD(-scalars[4], v21, v2);
    values[0] = v23;
    values[1] = v21;
}

RULE_FUNCTION int TYPED(SgdRule_9_applies)(const double *constants) {
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v8 = constants[3] /* nesterov */;
    return v5 != 0 && v7 != 0 && v6 != 0 && v8 != 0;
}

RULE_FUNCTION void TYPED(SgdRule_9_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* momentum */;
    const double v6 = constants[1] /* dampening */;
    const double v7 = constants[2] /* weight_decay */;
    const double v14 = 1;
    const int v15 = v1 == 1.0;
    const double v16 = 1.0 - v6;
    const double v17 = v16 * v14;
    const double v18 = v15 ? v14 : v17;
    const int v26 = 1.0;
    scalars[0] = (real)(v7);
    scalars[1] = (real)(v18);
    scalars[2] = (real)(v5);
    scalars[3] = (real)(v26 ? REAL_MIN : 0);
    scalars[4] = (real)(v0);
}

RULE_FUNCTION void TYPED(SgdRule_9_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v10 = values[1];
    const real v3 = grad;
    const real v4 = scale;
    const real v12 = scalars[0] * v2;
    const real v13 = MULTIPLY_ADD(v3, v4, v12);
    const real v19 = v13 * scalars[1];
    const real v21 = FLUSHED(MULTIPLY_ADD(scalars[2], v10, v19), scalars[3]);
    const real v23 = MULTIPLY_ADD(scalars[2], v21, v13);
    const real v25 = MULTIPLY_ADD(-scalars[4], v23, v2);
    values[0] = v25;
    values[1] = v21;
}

RULE_FUNCTION int TYPED(SparseAdamRule_0_applies)(const double *constants) {
    return 1;
}

RULE_FUNCTION void TYPED(SparseAdamRule_0_prologue)(const double *constants, double lr, double step, double *numbers, real *scalars) {
    const double v0 = lr;
    const double v1 = step;
    const double v5 = constants[0] /* betas[0] */;
    const double v6 = constants[1] /* betas[1] */;
    const double v7 = constants[2] /* eps */;
    const double v13 = 1.0 - v5;
    const double v17 = 1.0 - v6;
    const double v21 = pow(v6, v1);
    const double v22 = 1.0 - v21;
    const double v23 = sqrt(v22);
    const double v24 = v0 * v23;
    const double v25 = pow(v5, v1);
    const double v26 = 1.0 - v25;
    const double v27 = v24 / v26;
    scalars[0] = (real)(v5);
    scalars[1] = (real)(v13);
    scalars[2] = (real)(v6);
    scalars[3] = (real)(v17);
    scalars[4] = (real)(v7);
    scalars[5] = (real)(v27);
}

RULE_FUNCTION void TYPED(SparseAdamRule_0_body)(const real *scalars, real grad, real scale, real *values) {
    const real v2 = values[0];
    const real v9 = values[1];
    const real v10 = values[2];
    const real v3 = grad;
    const real v4 = scale;
    const real v11 = v3 * v4;
    const real v14 = scalars[1] * v11;
    const real v15 = MULTIPLY_ADD(scalars[0], v9, v14);
    const real v18 = scalars[3] * v11;
    const real v19 = v18 * v11;
    const real v20 = MULTIPLY_ADD(scalars[2], v10, v19);
    const real v28 = TYPED(sqrt)(v20);
    const real v29 = v28 + scalars[4];
    const real v30 = v15 / v29;
    const real v32 = MULTIPLY_ADD(-scalars[5], v30, v2);
    values[0] = v32;
    values[1] = v15;
    values[2] = v20;
}
