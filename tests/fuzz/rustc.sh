#!/bin/sh
# Wraps rustc, and adds libFuzzer's coverage counters to the crates that instrumented.toml marks.
case " $* " in
*" codegen-units=17 "*)
    exec "$@" -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=3 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table
    ;;
*) exec "$@" ;;
esac
