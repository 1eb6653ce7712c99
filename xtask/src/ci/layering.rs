//! A crate depends only on crates in rows below its own.

use std::path::Path;

use crate::workspace::Member;

/// The folders under `crates/`, from the bottom row up.
const ROWS: &[&[&str]] = &[
    &["kernels"],
    &["tilegraph"],
    &["ops-elementwise", "formats", "report"],
    &["ops-reduce"],
    &["ops-slice", "ops-matmul"],
    &["ops-sparse", "ops-conv"],
    &["ops-nn"],
    &["ir"],
    &["models"],
    &["cli", "python"],
];

fn row(folder: &Path) -> Option<usize> {
    let name = folder.strip_prefix("crates").ok()?.to_str()?;
    ROWS.iter().position(|row| row.contains(&name))
}

pub(super) fn violations(members: &[Member]) -> Vec<String> {
    let mut violations = Vec::new();
    for member in members.iter().filter(|member| member.is_product()) {
        let name = member.folder.display();
        let Some(own) = row(&member.folder) else {
            violations.push(format!("{name} has no row; give it one in {}", file!()));
            continue;
        };
        for dependency in &member.dependencies {
            if row(dependency).is_none_or(|row| row >= own) {
                let dependency = dependency.display();
                violations.push(format!("{name} depends on {dependency}, which is not below it"));
            }
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::{Member, violations};

    fn check(folder: &str, dependency: &str) -> String {
        let dependencies = vec![dependency.into()];
        violations(&[Member { folder: folder.into(), dependencies, ..Member::default() }]).concat()
    }

    #[test]
    fn crates_may_depend_downwards_and_tools_on_anything() {
        assert_eq!(check("crates/ops-matmul", "crates/ops-reduce"), "");
        assert_eq!(check("crates/cli", "crates/kernels"), "");
        assert_eq!(check("benches", "crates/cli"), "");
    }

    #[test]
    fn depending_upwards_sideways_or_on_a_tool_is_refused() {
        for other in ["crates/ir", "crates/ops-slice", "benches"] {
            let expected = format!("crates/ops-matmul depends on {other}, which is not below it");
            assert_eq!(check("crates/ops-matmul", other), expected);
        }
    }

    #[test]
    fn an_unlisted_crate_is_refused() {
        assert!(check("crates/utils", "crates/kernels").starts_with("crates/utils has no row"));
    }
}
