//! Chat templates, which are not trusted.

use models::{Message, Model};

use crate::seeded::Seeded;
use crate::{assert_refused, saved};

fn renderer() -> impl Fn(&str, &str) -> models::Result<String> {
    let folder = saved(&Seeded::named("llama"));
    move |template, text| {
        std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
        Model::load(&folder)?.tokenizer()?.render_chat(&[Message::user(text)])
    }
}

#[test]
fn a_template_has_what_transformers_gives_it() {
    let (render, text) = (renderer(), " <b>{{ 1 }} & é ");
    let cases = [
        ("{{ messages[0].content }}", text),
        ("{{ messages[-1]['content'].strip().startswith('<b>') | int }}", "1"),
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": " <b>{{ 1 }} & é "}]"#),
        (
            "{% for it in messages %}\n  {% if loop.last %}\n{{ it.role }}{% break %}{% endif %}{% endfor %}",
            "user",
        ),
        ("{% generation %}a{% endgeneration %}{% if tools %}b{% endif %}", "a"),
    ];
    for (template, expected) in cases {
        assert_eq!(render(template, text).unwrap(), expected, "{template}");
    }
    assert_refused(
        render("{{ raise_exception('roles must alternate') }}", text),
        &["roles must alternate"],
    );
    let long = "word ".repeat(400_000);
    assert_eq!(
        render("{{ '<' + messages[0].content | trim + '>' }}", &long).unwrap().len(),
        long.len() + 1
    );
}

#[test]
fn a_template_that_would_run_away_is_stopped() {
    let render = renderer();
    for template in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set it = namespace(text='ab') %}{% for a in range(64) %}{% set it.text = it.text + it.text %}{% endfor %}",
        "{{ 'abc' * 9999999999 }}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{% include 'config.json' %}",
        "{{ unclosed",
    ] {
        assert_refused(render(template, "hello"), &["chat template"]);
    }
}
