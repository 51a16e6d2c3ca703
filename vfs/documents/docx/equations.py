"""Converting a Word equation (Office Math Markup Language) to linear text, such as `(a+b)/2`."""

from collections.abc import Callable
from typing import Final

from vfs.documents.docx.package import Element
from vfs.documents.notation import format_script, parenthesize_operand

M: Final = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"


def render_math(element: Element, render_element: Callable[[Element], str]) -> str:
    """Return the text of the math `element`. `render_element` returns the text of a child."""
    name = str(element.tag).removeprefix(M)
    children = [(child.tag, render_element(child)) for child in element]

    def list_arguments(argument: str) -> list[str]:
        """Return the text of each child that is named `argument`."""
        return [text for tag, text in children if tag == M + argument]

    def get_argument(argument: str) -> str:
        """Return the text of the child that is named `argument`, or ""."""
        return "".join(list_arguments(argument))

    def get_property(key: str, default: str) -> str:
        """Return the value of the property `key` of `element`, or `default` if it is absent."""
        node = element.find(f"{M}{name}Pr/{M}{key}")
        return default if node is None else node.get(f"{M}val", "1")[:10]

    base = get_argument("e")
    scripts = format_script("_", get_argument("sub")) + format_script("^", get_argument("sup"))
    match name:
        case "f":
            if get_property("type", "bar") == "noBar":
                return f"{get_argument('num')} atop {get_argument('den')}"
            text = "/".join(parenthesize_operand(get_argument(key)) for key in ("num", "den"))
            neighbors = (element.getprevious(), element.getnext())
            has_neighbor = any(
                node is not None and not str(node.tag).endswith("Pr") for node in neighbors
            )
            return f"({text})" if has_neighbor else text
        case "sSup" | "sSub" | "sSubSup":
            return (base if base.isalpha() else parenthesize_operand(base)) + scripts
        case "sPre":
            return scripts + base
        case "rad":
            return f"{format_script('^', get_argument('deg'))}√({base})"
        case "nary":
            return f"{get_property('chr', '∫')}{scripts} {base}"
        case "d":
            content = get_property("sepChr", "|").join(list_arguments("e"))
            return get_property("begChr", "(") + content + get_property("endChr", ")")
        case "func":
            return get_argument("fName") + (base if base.startswith("(") else f"({base})")
        case "limLow" | "limUpp":
            return base + format_script("_" if name == "limLow" else "^", get_argument("lim"))
        case "acc":
            return parenthesize_operand(base) + get_property("chr", "\u0302")
        case "bar":
            return parenthesize_operand(base) + (
                "\u0305" if get_property("pos", "") == "top" else "\u0332"
            )
        case "m":
            return f"[{'; '.join(list_arguments('mr'))}]"
        case "mr":
            return ", ".join(list_arguments("e"))
        case "eqArr":
            return "; ".join(list_arguments("e"))
        case "oMathPara":
            return "\n".join(filter(None, (text for _, text in children)))
        case "phant" if get_property("show", "1") in ("0", "off", "false"):
            return ""
    return "".join(text for _, text in children)
