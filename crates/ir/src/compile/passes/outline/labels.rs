//! Names for what the instances of a repeat share.

/// A label that suits all of `labels`: `layer.*/norm` for `layer.0/norm` and `layer.1/norm`.
pub(super) fn common_label<'a>(labels: impl Iterator<Item = &'a str>) -> String {
    let merge = |shared: String, label: String| {
        let (first, second) = (shared.rsplit('/'), label.rsplit('/'));
        let mut parts = Vec::from_iter(first.zip(second).map(|(a, b)| common_part(a, b)));
        while parts.pop_if(|outermost| outermost == "*").is_some() {}
        parts.reverse();
        parts.join("/")
    };
    labels.map(String::from).reduce(merge).unwrap_or_default()
}

/// The first parts that all of `labels` have, unless they have none.
pub(super) fn common_scope(labels: &[String]) -> Option<String> {
    let mut named =
        labels.iter().filter(|it| !it.is_empty()).map(|it| Vec::from_iter(it.split('/')));
    let mut scope = named.next()?;
    named.for_each(|parts| {
        scope.truncate(scope.iter().zip(parts).take_while(|(a, b)| *a == b).count())
    });
    Some(scope.join("/")).filter(|it| !it.is_empty())
}

fn common_part(first: &str, second: &str) -> String {
    let is_number = |byte: &u8| byte.is_ascii_digit() || *byte == b'*';
    let [first, second] = [first, second]
        .map(|it| Vec::from_iter(it.as_bytes().chunk_by(|a, b| is_number(a) == is_number(b))));
    let merged = first.iter().zip(&second).map(|(&a, &b)| match a == b {
        true => str::from_utf8(a).ok(),
        false => (is_number(&a[0]) && is_number(&b[0])).then_some("*"),
    });
    merged.collect::<Option<String>>().filter(|_| first.len() == second.len()).unwrap_or("*".into())
}

#[cfg(test)]
mod tests {
    use super::{common_label, common_scope};

    #[test]
    fn numbers_that_differ_become_stars() {
        let common = |labels: &[&str]| common_label(labels.iter().copied());
        assert_eq!(
            common(&["/net/layer.9/é2", "/net/layer.10/é2", "/net/layer.11/é2"]),
            "/net/layer.*/é2"
        );
        assert_eq!(common(&["block1/query/Add", "block2/key/Add"]), "block*/*/Add");
        assert_eq!(common(&["encoder/norm", "decoder/norm"]), "norm");
        let labels = ["layer.*/up", "", "layer.*/down"].map(String::from);
        assert_eq!(common_scope(&labels).as_deref(), Some("layer.*"));
    }
}
