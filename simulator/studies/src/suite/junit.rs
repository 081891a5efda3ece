//! A suite's results as JUnit XML.

use quick_xml::escape::escape;

use super::{Case, Suite};

/// Escapes text for XML 1.0, which cannot represent most control characters.
fn as_xml(text: &str) -> String {
    let is_forbidden =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    escape(text.replace(is_forbidden, "\u{fffd}")).into_owned()
}

fn write_case(case: &Case) -> String {
    let name = as_xml(&case.scenario);
    let details = as_xml(&case.details());
    let (element, message) = match (&case.error, case.unmet.first()) {
        (Some(error), _) => ("error", &**error),
        (None, Some(unmet)) => ("failure", &**unmet),
        _ if case.has_failed() => ("failure", "the result differs from the snapshot"),
        _ => return format!("    <testcase classname=\"ebbtide\" name=\"{name}\"/>\n"),
    };
    format!(
        "    <testcase classname=\"ebbtide\" name=\"{name}\">\n      <{element} message=\"{}\">{details}</{element}>\n    </testcase>\n",
        as_xml(message)
    )
}

impl Suite {
    pub fn to_junit(&self) -> String {
        let counts = format!(
            r#"name="ebbtide" tests="{}" failures="{}" errors="{}""#,
            self.cases.len(),
            self.failed,
            self.errors
        );
        let cases = String::from_iter(self.cases.iter().map(write_case));
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
        )
    }
}
