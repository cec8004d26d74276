link = declare_dependency(dependencies: [base, wire])
