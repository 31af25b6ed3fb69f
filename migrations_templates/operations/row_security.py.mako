<% imports.add(f"from sa_agent.migrations import {function}") %>\
${function}(${", ".join(arguments)})
